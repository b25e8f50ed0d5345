#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// `real` + i `imag`: complex128 where their common type is f64, and complex64 otherwise.
Tensor complex(const Tensor& real, const Tensor& imag);

}  // namespace turnout
