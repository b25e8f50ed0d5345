// From a key to random numbers. Keys and bits are u64.
#pragma once

#include <functional>

#include "turnout/tensor.h"

namespace turnout::random {

/// 64 random bits for each element of `like`.
Tensor random_bits(const Tensor& key, const Tensor& like);

/// In [0, 1) and in the compute type, with no more bits than `dtype` has, so that none rounds to 1.
Tensor unit_uniform(const Tensor& bits, DType dtype);
/// In the compute type. `draw` gives fresh bits.
Tensor unit_normal(const std::function<Tensor()>& draw, DType dtype);

/// `bits` / 2^64 * `range`, rounded down, for a range of at most 2^32.
Tensor scale_to_range(const Tensor& bits, const Tensor& range);
/// The same for the 128 bits `upper` and `lower`, and any range.
Tensor scale_to_range(const Tensor& upper, const Tensor& lower, uint64_t range);

/// The positions along `axis` of `like`, shuffled: all, or as many as `few` has elements.
Tensor shuffled(const Tensor& key, const Tensor& like, int64_t axis,
                const std::optional<Tensor>& few = {});

}  // namespace turnout::random
