#pragma once

#include "turnout/sets.h"

namespace turnout {

/// Each row of `values`, with its elements moved to `places`, which are a permutation.
Tensor moved_to(const Tensor& values, const Tensor& places);
/// For each row, the positions of the `flags` that are set, and then those of the others.
Tensor partitioned(const Tensor& flags);

/// The positions of the flags of a vector that are set. At most their number leaves the device.
class Selection {
 public:
  /// `name` is the operation that an error blames.
  Selection(std::string_view name, const Tensor& flags, const NonzeroOptions& options);

  /// Those beyond the last flag are of no use, but in range.
  const Tensor& places() const { return places_; }
  /// The rows of `x` at the places, and `fill` beyond the last flag.
  Tensor of(const Tensor& x, const Tensor& fill) const;
  /// The same for `rows` that come from the places already.
  Tensor filled(const Tensor& rows, const Tensor& fill) const;

 private:
  Tensor places_ = 0;
  std::optional<Tensor> flags_;  // if the first of them are the ones chosen
  std::optional<Tensor> is_used_;
};

}  // namespace turnout
