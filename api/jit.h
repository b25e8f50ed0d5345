#pragma once

#include <map>
#include <mutex>

#include "lazy/function.h"

namespace turnout {

/// The traces of one function, by the types of its arguments.
class Jitted {
 public:
  /// The `tag` is the caller's own. A call that replays a trace gives that trace's tag again.
  using Tagged = std::pair<Tensors, int64_t>;
  using TaggingFunction = std::function<Tagged(const Tensors&)>;

  explicit Jitted(JitOptions options);

  /// Takes the function anew in each call, so that Python's collector sees every reference to it.
  Tagged call(const TaggingFunction& function, const Tensors& arguments);

 private:
  struct Variant {
    lazy::Traced traced;
    int64_t tag;
    Shape guards;
    std::optional<int> order;  // of derivatives, if the trace depends on it
  };
  /// An axis that is traced as a symbol.
  struct OpenAxis {
    int argument;
    int64_t axis;
    std::string name;
  };

  std::vector<OpenAxis> open_axes(const Tensors& arguments) const;
  std::shared_ptr<const Variant> variant_for(const TaggingFunction& function,
                                             const Tensors& arguments);
  Variant trace(const TaggingFunction& function, const Tensors& arguments,
                const std::vector<OpenAxis>& open, lazy::Guards guards) const;
  static void bind_sizes(lazy::Traced& traced, const std::vector<OpenAxis>& open);

  JitOptions options_;
  Mutex mutex_;
  std::multimap<Extents, std::shared_ptr<const Variant>> known_;
};

}  // namespace turnout
