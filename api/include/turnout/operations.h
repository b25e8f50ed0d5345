// The names, broadcasting and type promotion of the Python array API standard. The default float
// type is f32. An axis may count from the end. What the standard lacks follows NumPy or PyTorch.
#pragma once

#include <concepts>
#include <string_view>

#include "turnout/tensor.h"

namespace turnout {

/// No list means all axes.
using Axes = std::optional<Extents>;

Tensor full(const Integers& shape, const Tensor& value, std::optional<DType> dtype = {});
Tensor zeros(const Integers& shape, DType dtype = DType::f32);
Tensor ones(const Integers& shape, DType dtype = DType::f32);
Tensor full_like(const Tensor& x, const Tensor& value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
/// Zeros, since tensors have no memory to leave unwritten.
inline Tensor empty(const Integers& shape, DType dtype = DType::f32) { return zeros(shape, dtype); }
inline Tensor empty_like(const Tensor& x) { return zeros_like(x); }
Tensor eye(const Integer& rows, const Integer& columns, const Integer& k = 0,
           DType dtype = DType::f32);
Tensor arange(const Integer& start, const Integer& stop, int64_t step = 1,
              DType dtype = DType::i64);
Tensor float_arange(double start, double stop, double step, DType dtype);
template <typename Start, typename Stop, typename Step = int>
  requires std::floating_point<std::common_type_t<Start, Stop, Step>>
Tensor arange(Start start, Stop stop, Step step = 1, DType dtype = DType::f32) {
  return float_arange(start, stop, step, dtype);
}
Tensor linspace(double start, double stop, const Integer& count, DType dtype = DType::f32,
                bool endpoint = true);
/// `indexing` is "xy" or "ij".
Tensors meshgrid(const Tensors& vectors, std::string_view indexing = "xy");

DType result_type(const Tensors& operands);
Tensor astype(const Tensor& x, DType dtype);

// clang-format off
/// Each is the scalar operation of that name in the IR, on floats.
#define TURNOUT_FLOAT_FUNCTIONS(X) \
  X(sqrt) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(erf) X(erfc) X(gamma) X(lgamma) \
  X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) \
  X(cbrt)
#define TURNOUT_UNARY_FUNCTIONS(X) TURNOUT_FLOAT_FUNCTIONS(X) \
  X(negative) X(abs) X(sign) X(square) X(reciprocal) X(floor) X(ceil) X(round) X(trunc) X(rsqrt) \
  X(isnan) X(isinf) X(isfinite) X(logical_not) X(bitwise_invert) \
  X(real) X(imag) X(conj) X(angle) X(positive) X(signbit) X(factorial)
#define TURNOUT_BINARY_FUNCTIONS(X) \
  X(add) X(subtract) X(multiply) X(divide) X(pow) X(minimum) X(maximum) \
  X(equal) X(not_equal) X(less) X(less_equal) X(greater) X(greater_equal) \
  X(logical_and) X(logical_or) X(logical_xor) X(matmul) \
  X(remainder) X(floor_divide) X(atan2) X(hypot) X(copysign) \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(bitwise_left_shift) X(bitwise_right_shift) \
  X(ldexp) X(logaddexp) X(dot) X(outer) X(kron)
// clang-format on

#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x);
TURNOUT_UNARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE
#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x, const Tensor& y);
TURNOUT_BINARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

Tensor where(const Tensor& condition, const Tensor& x, const Tensor& y);
Tensor clip(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max);
/// `x * scale + shift`
Tensor affine(const Tensor& x, const Tensor& scale, const Tensor& shift);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);
/// The infinities become the extremes of the type unless given.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Tensor& x, const Tensor& y) { return add(x, y); }
inline Tensor operator-(const Tensor& x, const Tensor& y) { return subtract(x, y); }
inline Tensor operator*(const Tensor& x, const Tensor& y) { return multiply(x, y); }
inline Tensor operator/(const Tensor& x, const Tensor& y) { return divide(x, y); }
inline Tensor operator&(const Tensor& x, const Tensor& y) { return bitwise_and(x, y); }
inline Tensor operator|(const Tensor& x, const Tensor& y) { return bitwise_or(x, y); }
inline Tensor operator^(const Tensor& x, const Tensor& y) { return bitwise_xor(x, y); }
inline Tensor operator<<(const Tensor& x, const Tensor& y) { return bitwise_left_shift(x, y); }
inline Tensor operator>>(const Tensor& x, const Tensor& y) { return bitwise_right_shift(x, y); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator!(const Tensor& x) { return logical_not(x); }
inline Tensor operator==(const Tensor& x, const Tensor& y) { return equal(x, y); }
inline Tensor operator!=(const Tensor& x, const Tensor& y) { return not_equal(x, y); }
inline Tensor operator<(const Tensor& x, const Tensor& y) { return less(x, y); }
inline Tensor operator<=(const Tensor& x, const Tensor& y) { return less_equal(x, y); }
inline Tensor operator>(const Tensor& x, const Tensor& y) { return greater(x, y); }
inline Tensor operator>=(const Tensor& x, const Tensor& y) { return greater_equal(x, y); }

// clang-format off
#define TURNOUT_REDUCTIONS(X) \
  X(sum) X(prod) X(mean) X(min) X(max) X(any) X(all) X(count_nonzero) X(logsumexp) \
  X(nansum) X(nanprod) X(nanmean) X(nanmin) X(nanmax)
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
Tensor nanvar(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
Tensor nanstd(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// -1 where all are NaN.
Tensor nanargmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor nanargmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);

struct CumulativeOptions {
  bool reverse = false;          // from the end of the axis to its start
  bool include_initial = false;  // one more element, 0 or 1, where the scan begins
};
Tensor cumulative_sum(const Tensor& x, int64_t axis, CumulativeOptions options = {});
Tensor cumulative_prod(const Tensor& x, int64_t axis, CumulativeOptions options = {});
/// NumPy's forms, which flatten `x` unless there is an axis.
Tensor cumsum(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
Tensor cumprod(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
Tensor nancumsum(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
Tensor nancumprod(const Tensor& x, std::optional<int64_t> axis = {},
                  CumulativeOptions options = {});

struct RunningExtremes {
  Tensor values;
  Tensor indices;  // of equal elements, the one that the scan met last
};
RunningExtremes cummin(const Tensor& x, int64_t axis, bool reverse = false);
RunningExtremes cummax(const Tensor& x, int64_t axis, bool reverse = false);
/// NaN and -1 until the first number.
RunningExtremes nancummin(const Tensor& x, int64_t axis, bool reverse = false);
RunningExtremes nancummax(const Tensor& x, int64_t axis, bool reverse = false);
Tensor diff(const Tensor& x, int64_t n = 1, int64_t axis = -1,
            const std::optional<Tensor>& prepend = {}, const std::optional<Tensor>& append = {});

/// One size may be -1.
Tensor reshape(const Tensor& x, const Integers& shape);
/// Makes one axis of those from `start_axis` to `end_axis`, both included.
Tensor flatten(const Tensor& x, int64_t start_axis = 0, int64_t end_axis = -1);
/// Makes several axes of one. One size may be -1.
Tensor unflatten(const Tensor& x, int64_t axis, const Integers& sizes);
Tensor permute_dims(const Tensor& x, const Extents& axes);
Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination);
Tensor moveaxis(const Tensor& x, const Extents& sources, const Extents& destinations);
Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2);
Tensor matrix_transpose(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Integers& shape);
Tensors broadcast_arrays(const Tensors& tensors);
Tensor expand_dims(const Tensor& x, int64_t axis);
Tensor squeeze(const Tensor& x, const Extents& axes);
Tensor flip(const Tensor& x, const Axes& axes = {});
Tensor concat(const Tensors& parts, int64_t axis = 0);
Tensor stack(const Tensors& parts, int64_t axis = 0);
/// Into `sections` equal parts.
Tensors split(const Tensor& x, int64_t sections, int64_t axis = 0);
/// Before each of `indices`.
Tensors split_at(const Tensor& x, const Integers& indices, int64_t axis = 0);
Tensors unstack(const Tensor& x, int64_t axis = 0);
Tensor tile(const Tensor& x, const Integers& repetitions);
/// `x` is flattened unless there is an axis. A tensor of counts is read at the call.
Tensor repeat(const Tensor& x, const Integer& count, std::optional<int64_t> axis = {});
Tensor repeat(const Tensor& x, std::integral auto count, std::optional<int64_t> axis = {}) {
  return repeat(x, Integer(count), axis);
}
Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis = {});
/// One shift for each axis, or one for all. Without axes, the flattened elements move.
Tensor roll(const Tensor& x, const Integers& shifts, const Axes& axes = {});
Tensor diag(const Tensor& x, int64_t k = 0);
Tensor diagonal(const Tensor& x, const Integer& offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);
Tensor tril(const Tensor& x, const Integer& k = 0);
Tensor triu(const Tensor& x, const Integer& k = 0);
/// One entry an axis in `before` and `after`. `mode` is "constant", "reflect", "symmetric", "edge"
/// or "wrap". `value` has one element.
Tensor pad(const Tensor& x, const Integers& before, const Integers& after,
           std::string_view mode = "constant", const Tensor& value = 0);
template <typename Number>
  requires std::is_arithmetic_v<Number>
Tensor pad(const Tensor& x, const Integers& before, const Integers& after, Number value) {
  return pad(x, before, after, "constant", value);
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
/// As in PyTorch, the axis comes first, and `index` may be smaller than `x` on the other axes.
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index);
Tensor gather(const Tensor& x, int64_t axis, const Tensor& index);
Tensor scatter(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
/// The indices of the elements that are not 0, one tensor an axis. `x` is read at the call.
Tensors nonzero(const Tensor& x);
/// `mode` says what becomes of an index outside its axis: "raise", "wrap" or "clip".
Tensor ravel_multi_index(const Tensors& indices, const Integers& shape,
                         std::string_view mode = "raise");
Tensors unravel_index(const Tensor& indices, const Integers& shape);

/// What `x` would be after NumPy's `x[indices] = value`.
Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value);
/// `x` with `update` written along `axis` from `position` on. It must fit.
Tensor write_slice(const Tensor& x, const Tensor& update, const Tensor& position, int64_t axis = 0);
/// The same for a ring buffer: each place is taken modulo the size of the axis.
Tensor write_slice_rotating(const Tensor& x, const Tensor& update, const Tensor& position,
                            int64_t axis = 0);
/// `x` with `updates` added where `take` would read.
Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis = 0);

/// The result is not rounded to the operands' type first.
Tensor matmul(const Tensor& x, const Tensor& y, DType out_dtype);
Tensor vecdot(const Tensor& x, const Tensor& y, int64_t axis = -1);
/// Contracts the last `count` axes of `x` with the first of `y`.
Tensor tensordot(const Tensor& x, const Tensor& y, int64_t count = 2);
Tensor tensordot(const Tensor& x, const Tensor& y, const Extents& x_axes, const Extents& y_axes);
Tensor einsum(std::string_view subscripts, const Tensors& operands);
/// Both triangles of `alpha * a @ a.mT + beta * c`, or with `transpose` of `a.mT @ a`.
Tensor syrk(const Tensor& a, const std::optional<Tensor>& c = {}, double alpha = 1, double beta = 1,
            bool transpose = false);

}  // namespace turnout
