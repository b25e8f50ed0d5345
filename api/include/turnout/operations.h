// The names, broadcasting and type promotion of the Python array API standard. The default float
// type is f32. An axis may count from the end.
#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// No list means all axes.
using Axes = std::optional<Extents>;

Tensor full(const Extents& shape, const Tensor& value, std::optional<DType> dtype = {});
Tensor zeros(const Extents& shape, DType dtype = DType::f32);
Tensor ones(const Extents& shape, DType dtype = DType::f32);
Tensor full_like(const Tensor& x, const Tensor& value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
Tensor eye(int64_t rows, int64_t columns, int64_t k = 0, DType dtype = DType::f32);
Tensor arange(int64_t start, int64_t stop, int64_t step = 1, DType dtype = DType::i64);
Tensor linspace(double start, double stop, int64_t count, DType dtype = DType::f32);

DType result_type(const Tensors& operands);
Tensor astype(const Tensor& x, DType dtype);

// clang-format off
#define TURNOUT_UNARY_FUNCTIONS(X) \
  X(negative) X(abs) X(sign) X(square) X(reciprocal) X(floor) X(ceil) X(round) X(sqrt) X(rsqrt) \
  X(exp) X(log) X(tanh) X(erf) X(isnan) X(isinf) X(isfinite) X(logical_not) X(trunc) X(bitwise_invert) \
  X(exp2) X(expm1) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) X(asin) X(acos) \
  X(atan) X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(erfc) X(gamma) X(lgamma) \
  X(real) X(imag) X(conj) X(angle)
#define TURNOUT_BINARY_FUNCTIONS(X) \
  X(add) X(subtract) X(multiply) X(divide) X(pow) X(minimum) X(maximum) \
  X(equal) X(not_equal) X(less) X(less_equal) X(greater) X(greater_equal) \
  X(logical_and) X(logical_or) X(logical_xor) X(matmul) \
  X(remainder) X(floor_divide) X(atan2) X(hypot) X(copysign) \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(bitwise_left_shift) X(bitwise_right_shift)
// clang-format on

#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x);
TURNOUT_UNARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE
#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x, const Tensor& y);
TURNOUT_BINARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

Tensor where(const Tensor& condition, const Tensor& x, const Tensor& y);
Tensor clip(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max);

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Tensor& x, const Tensor& y) { return add(x, y); }
inline Tensor operator-(const Tensor& x, const Tensor& y) { return subtract(x, y); }
inline Tensor operator*(const Tensor& x, const Tensor& y) { return multiply(x, y); }
inline Tensor operator/(const Tensor& x, const Tensor& y) { return divide(x, y); }
inline Tensor operator==(const Tensor& x, const Tensor& y) { return equal(x, y); }
inline Tensor operator!=(const Tensor& x, const Tensor& y) { return not_equal(x, y); }
inline Tensor operator<(const Tensor& x, const Tensor& y) { return less(x, y); }
inline Tensor operator<=(const Tensor& x, const Tensor& y) { return less_equal(x, y); }
inline Tensor operator>(const Tensor& x, const Tensor& y) { return greater(x, y); }
inline Tensor operator>=(const Tensor& x, const Tensor& y) { return greater_equal(x, y); }

// clang-format off
#define TURNOUT_REDUCTIONS(X) \
  X(sum) X(prod) X(mean) X(min) X(max) X(any) X(all) X(count_nonzero) X(logsumexp)
// clang-format on
#define TURNOUT_DECLARE(name) \
  Tensor name(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
TURNOUT_REDUCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

Tensor var(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// Python's `std`, which C++ cannot spell.
Tensor stddev(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor cumulative_sum(const Tensor& x, int64_t axis);
Tensor cumulative_prod(const Tensor& x, int64_t axis);

/// One size may be -1.
Tensor reshape(const Tensor& x, const Extents& shape);
Tensor permute_dims(const Tensor& x, const Extents& axes);
Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination);
Tensor matrix_transpose(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Extents& shape);
Tensor expand_dims(const Tensor& x, int64_t axis);
Tensor squeeze(const Tensor& x, const Extents& axes);
Tensor flip(const Tensor& x, const Axes& axes = {});
Tensor concat(const Tensors& parts, int64_t axis = 0);
Tensor stack(const Tensors& parts, int64_t axis = 0);
Tensor tril(const Tensor& x, int64_t k = 0);
Tensor triu(const Tensor& x, int64_t k = 0);
/// One entry an axis in `before` and `after`.
Tensor pad(const Tensor& x, const Extents& before, const Extents& after, double value = 0);
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
/// `x` with `updates` added where `take` would read.
Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis = 0);

}  // namespace turnout
