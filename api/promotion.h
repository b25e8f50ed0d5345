#pragma once

#include "api/lazy/state.h"
#include "turnout/operations.h"

namespace turnout {

/// The default float type for a boolean or an integer. Any other type stays.
inline DType as_float(DType dtype) {
  return dtype == DType::boolean || is_integer(dtype) ? DType::f32 : dtype;
}
inline Tensor to_float(const Tensor& x) { return astype(x, as_float(x.dtype())); }

/// Whether `x` takes its type from what it meets, as a Python number does.
bool is_weak(const Tensor& x);

/// The operands in their common type, or in the float type for it.
Tensors promote(Tensors operands, bool floats = false);

/// A scalar operation of the IR, on operands of the types that it takes.
Tensor elementwise(Op op, Tensors operands);

}  // namespace turnout
