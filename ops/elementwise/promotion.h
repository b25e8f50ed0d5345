#pragma once

#include "lazy/state.h"
#include "turnout/operations.h"

namespace turnout {

/// The default float type for a boolean or an integer. Any other type stays.
inline DType as_float(DType dtype) {
  return dtype == DType::boolean || is_integer(dtype) ? get_default_dtype() : dtype;
}
inline Tensor to_float(const Tensor& x) { return astype(x, as_float(x.dtype())); }
/// For a formula that rounds a half type once, at its end.
inline Tensor to_compute_type(const Tensor& x) {
  return astype(x, compute_type(as_float(x.dtype())));
}

/// The same, but integers stay as they are.
inline Tensor widen(const Tensor& x) { return astype(x, compute_type(x.dtype())); }

/// Undoes that. Like arithmetic in a half type, and unlike `astype`, it rounds only if the result
/// is stored.
Tensor narrowed(const Tensor& x, DType dtype);

/// Whether `x` takes its type from what it meets, as a Python number does.
bool is_weak(const Tensor& x);

/// As a float that Python would make of it.
Tensor weak_float(const Integer& integer);

/// Whether they are u64 and a signed type. Their common type is f64, which confuses large
/// neighbours.
inline bool mixes_signs(const Tensor& x, const Tensor& y) {
  return is_integer(x.dtype()) && is_integer(y.dtype()) && result_type({x, y}) == DType::f64;
}

/// The operands in their common type, or in the float type for it.
Tensors promote(Tensors operands, bool floats = false);

/// The same, with f32 for a half type. No number is rounded to that on the way.
Tensors promote_to_compute_type(Tensors operands, bool floats = false);

/// A scalar operation of the IR, on operands of the types that it takes.
Tensor elementwise(Op op, Tensors operands);
/// The same in the operands' common type, or in the float type for it.
Tensor promoted_elementwise(Op op, Tensors operands, bool floats = false);

/// The quotient that is rounded toward zero for integers, and its remainder, as in C.
inline Tensor quotient(const Tensor& x, const Tensor& y) {
  return promoted_elementwise(Op::divide, {x, y});
}
inline Tensor fmod(const Tensor& x, const Tensor& y) {
  return promoted_elementwise(Op::remainder, {x, y});
}
Tensor bitcast(const Tensor& x, DType dtype);
/// `x` without a derivative.
Tensor frozen(const Tensor& x);

}  // namespace turnout
