#pragma once

#include "api/lazy/state.h"
#include "turnout/operations.h"

namespace turnout {

/// `dtype` if it is a float type, else the default one.
inline DType as_float(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }
inline Tensor to_float(const Tensor& x) { return astype(x, as_float(x.dtype())); }

/// The operands in their common type, or in the float type for it.
Tensors promote(Tensors operands, bool floats = false);

/// A scalar operation of the IR, on operands of the types that it takes.
Tensor elementwise(Op op, Tensors operands);

}  // namespace turnout
