#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// The standard normal distribution function.
Tensor ndtr(const Tensor& x);

/// Its logarithm, which stays accurate, with its derivatives, where `ndtr` rounds to 0 or to 1.
Tensor log_ndtr(const Tensor& x);

}  // namespace turnout
