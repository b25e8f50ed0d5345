#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// The standard normal distribution function.
Tensor ndtr(const Tensor& x);

/// The logarithm of `ndtr`. It stays accurate, with its derivatives, where `ndtr` rounds to 0 or 1.
Tensor log_ndtr(const Tensor& x);

/// The inverse of `erf`: infinite at -1 and 1, and NaN beyond.
Tensor erfinv(const Tensor& x);

}  // namespace turnout
