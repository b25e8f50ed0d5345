#pragma once

#include "ops/arrays/axes.h"

namespace turnout {

/// [batch..., left..., summed...] times [batch..., summed..., right...] is
/// [batch..., left..., right...]. `batch` and `summed` count axes.
Tensor contract(const Tensor& x, const Tensor& y, int64_t batch, int64_t summed);

/// Of i16 by i8, with sums in i32.
Tensor integer_matmul(const Tensor& x, const Tensor& y);

}  // namespace turnout
