#pragma once

#include "kernels/evaluator.h"

namespace turnout::kernels {

/// A loop in which each pass first starts the loads of the next. Without it, a thread that
/// computes for long has no load in flight meanwhile, and the memory idles.
class ReadAhead {
 public:
  /// For the loads of `formula` that `moves` with the loop.
  ReadAhead(const Formula& formula, const std::function<bool(const Term&)>& moves);

  /// Whether the arithmetic on an element takes about as long as its bytes do.
  bool pays() const;

  using Loaded = std::map<int, Register>;
  using Body = std::function<Registers(const Register& index, const Loaded&, const Registers&)>;
  /// As `Builder::loop`. `point_at` gives where to read for an index below `end`, which is above 0.
  Registers loop(const Register& begin, const Register& end, int64_t step, const Registers& initial,
                 const std::function<Point(const Register&)>& point_at, const Body& body) const;

 private:
  const Formula& formula_;
  std::vector<int> loads_;
};

}  // namespace turnout::kernels
