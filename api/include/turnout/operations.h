// The names, broadcasting and type promotion of the Python array API standard. The default float
// type is f32 unless it is set. An axis may count from the end. What the standard lacks follows
// NumPy or PyTorch.
#pragma once

#include <concepts>
#include <string_view>

#include "turnout/tensor.h"

namespace turnout {

/// No list means all axes.
using Axes = std::optional<Extents>;

/// A tensor of `shape` with one value throughout.
Tensor full(const Integers& shape, const Tensor& value, std::optional<DType> dtype = {});
/// A tensor of `shape` that holds zeros.
Tensor zeros(const Integers& shape, DType dtype = get_default_dtype());
/// A tensor of `shape` that holds ones.
Tensor ones(const Integers& shape, DType dtype = get_default_dtype());
/// One value throughout, with the shape, type and device of `x`.
Tensor full_like(const Tensor& x, const Tensor& value);
/// Zeros with the shape, type and device of `x`.
Tensor zeros_like(const Tensor& x);
/// Ones with the shape, type and device of `x`.
Tensor ones_like(const Tensor& x);
/// Zeros, since tensors have no memory to leave unwritten.
inline Tensor empty(const Integers& shape, DType dtype = get_default_dtype()) {
  return zeros(shape, dtype);
}
/// As `zeros_like`.
inline Tensor empty_like(const Tensor& x) { return zeros_like(x); }
/// A matrix with ones on diagonal `k`, which counts upward from the main one.
Tensor eye(const Integer& rows, const Integer& columns, const Integer& k = 0,
           DType dtype = get_default_dtype());
/// The numbers from `start` up to but without `stop`, a `step` apart.
Tensor arange(const Integer& start, const Integer& stop, int64_t step = 1,
              DType dtype = DType::i64);
Tensor float_arange(double start, double stop, double step, DType dtype);
template <typename Start, typename Stop, typename Step = int>
  requires std::floating_point<std::common_type_t<Start, Stop, Step>>
Tensor arange(Start start, Stop stop, Step step = 1, DType dtype = get_default_dtype()) {
  return float_arange(start, stop, step, dtype);
}
/// Evenly spaced numbers from `start` to `stop`, which `endpoint` includes.
Tensor linspace(double start, double stop, const Integer& count, DType dtype = get_default_dtype(),
                bool endpoint = true);
/// For each vector, its coordinate at every point of their grid. `indexing` is "ij", or "xy" to
/// exchange the first two axes.
Tensors meshgrid(const Tensors& vectors, std::string_view indexing = "xy");

/// The type that the operands are promoted to.
DType result_type(const Tensors& operands);
/// Converts the elements to `dtype`.
Tensor astype(const Tensor& x, DType dtype);

// clang-format off
/// Each is the scalar operation of that name in the IR, on floats.
#define TURNOUT_FLOAT_FUNCTIONS(X) \
  X(sqrt) /* The square root. */ \
  X(cbrt) /* The cube root, also of a negative number. */ \
  X(exp) /* e to the power `x`. */ \
  X(exp2) /* 2 to the power `x`. */ \
  X(expm1) /* `exp(x) - 1`, accurate near 0. */ \
  X(log) /* The natural logarithm. */ \
  X(log2) /* The logarithm to base 2. */ \
  X(log10) /* The logarithm to base 10. */ \
  X(log1p) /* `log(1 + x)`, accurate near 0. */ \
  X(erf) /* The error function. */ \
  X(erfc) /* `1 - erf(x)`, accurate for large `x`. */ \
  X(gamma) /* The gamma function. */ \
  X(lgamma) /* The logarithm of the magnitude of the gamma function. */ \
  X(digamma) /* The derivative of `lgamma`. */ \
  X(sin) /* The sine of an angle in radians. */ \
  X(cos) /* The cosine of an angle in radians. */ \
  X(tan) /* The tangent of an angle in radians. */ \
  X(asin) /* The inverse sine. */ \
  X(acos) /* The inverse cosine. */ \
  X(atan) /* The inverse tangent. */ \
  X(sinh) /* The hyperbolic sine. */ \
  X(cosh) /* The hyperbolic cosine. */ \
  X(tanh) /* The hyperbolic tangent. */ \
  X(asinh) /* The inverse hyperbolic sine. */ \
  X(acosh) /* The inverse hyperbolic cosine. */ \
  X(atanh) /* The inverse hyperbolic tangent. */

#define TURNOUT_UNARY_FUNCTIONS(X) TURNOUT_FLOAT_FUNCTIONS(X) \
  X(negative) /* `-x`. */ \
  X(positive) /* `x` itself. */ \
  X(abs) /* The absolute value, or the magnitude of a complex number. */ \
  X(sign) /* -1, 0 or 1, or a complex number over its magnitude. */ \
  X(square) /* `x * x`. */ \
  X(reciprocal) /* `1 / x`. */ \
  X(rsqrt) /* `1 / sqrt(x)`. */ \
  X(floor) /* The largest integer that is not above `x`. */ \
  X(ceil) /* The smallest integer that is not below `x`. */ \
  X(round) /* The nearest integer. A half goes to the even one. */ \
  X(trunc) /* The nearest integer toward zero. */ \
  X(isnan) /* Whether each element is NaN. */ \
  X(isinf) /* Whether each element is infinite. */ \
  X(isfinite) /* Whether each element is neither infinite nor NaN. */ \
  X(signbit) /* Whether the sign bit is set, as it is for -0. */ \
  X(logical_not) /* Whether each element is 0. */ \
  X(bitwise_invert) /* Flips every bit. */ \
  X(real) /* The real part. */ \
  X(imag) /* The imaginary part. */ \
  X(conj) /* The complex conjugate. */ \
  X(angle) /* The argument of a complex number, from -pi to pi. */ \
  X(factorial) /* `gamma(x + 1)`, exact where the type holds it. Integers give 64 bits. */

#define TURNOUT_BINARY_FUNCTIONS(X) \
  X(add) /* `x + y`. */ \
  X(subtract) /* `x - y`. */ \
  X(multiply) /* `x * y`. */ \
  X(divide) /* `x / y`, which is a float for integers too. */ \
  X(floor_divide) /* The quotient, rounded down. */ \
  X(remainder) /* What `floor_divide` leaves. It has the sign of `y`. */ \
  X(pow) /* `x` to the power `y`. */ \
  X(minimum) /* The smaller of each pair, or NaN if either is. */ \
  X(maximum) /* The larger of each pair, or NaN if either is. */ \
  X(equal) /* `x == y`. */ \
  X(not_equal) /* `x != y`. */ \
  X(less) /* `x < y`. */ \
  X(less_equal) /* `x <= y`. */ \
  X(greater) /* `x > y`. */ \
  X(greater_equal) /* `x >= y`. */ \
  X(logical_and) /* Whether neither is 0. */ \
  X(logical_or) /* Whether at least one is not 0. */ \
  X(logical_xor) /* Whether exactly one is not 0. */ \
  X(bitwise_and) /* The bits that are set in both. */ \
  X(bitwise_or) /* The bits that are set in either. */ \
  X(bitwise_xor) /* The bits that are set in exactly one. */ \
  X(bitwise_left_shift) /* `x << y`. */ \
  X(bitwise_right_shift) /* `x >> y`, which keeps the sign. */ \
  X(atan2) /* The angle of the point whose ordinate is `x` and whose abscissa is `y`. */ \
  X(hypot) /* `sqrt(x * x + y * y)`, without overflow. */ \
  X(copysign) /* The magnitude of `x` with the sign of `y`. */ \
  X(ldexp) /* `x` times 2 to the integer power `y`. */ \
  X(logaddexp) /* `log(exp(x) + exp(y))`, without overflow. */ \
  X(matmul) /* The matrix product over the last two axes. The others broadcast. */ \
  X(dot) /* Contracts the last axis of `x` with the last but one of `y`, or its only one. */ \
  X(outer) /* The products of each element of `x` with each of `y`, as a matrix. */ \
  X(kron) /* The Kronecker product. */
// clang-format on

#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x);
TURNOUT_UNARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE
#define TURNOUT_DECLARE(name) Tensor name(const Tensor& x, const Tensor& y);
TURNOUT_BINARY_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

/// `x` where `condition` holds, and else `y`.
Tensor where(const Tensor& condition, const Tensor& x, const Tensor& y);
/// Limits each element to the range from `min` to `max`, either of which may be left out.
Tensor clip(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max);
/// `x * scale + shift`
Tensor affine(const Tensor& x, const Tensor& scale, const Tensor& shift);
/// `x`, with `value` where `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);
/// Replaces NaN and the infinities. Those become the extremes of the type unless given.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

/// With `decimals`, it rounds to that many decimal places, which may be fewer than 0.
Tensor round(const Tensor& x, int64_t decimals);

/// Whether `|x - y| <= atol + rtol * |y|`. An infinity is close only to itself.
Tensor isclose(const Tensor& x, const Tensor& y, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
/// One bool: whether `isclose` holds for all elements.
Tensor allclose(const Tensor& x, const Tensor& y, double rtol = 1e-5, double atol = 1e-8,
                bool equal_nan = false);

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
  X(sum) /* The sum over some axes, or all. Integers are summed in 64 bits. */ \
  X(prod) /* The product over some axes, or all. */ \
  X(mean) /* The mean over some axes, or all. */ \
  X(min) /* The smallest element over some axes, or all. NaN wins. */ \
  X(max) /* The largest element over some axes, or all. NaN wins. */ \
  X(any) /* Whether some element is not 0. */ \
  X(all) /* Whether no element is 0. */ \
  X(count_nonzero) /* How many elements are not 0. */ \
  X(logsumexp) /* `log(sum(exp(x)))`, without overflow. */ \
  X(nansum) /* As `sum`, omitting NaN. */ \
  X(nanprod) /* As `prod`, omitting NaN. */ \
  X(nanmean) /* As `mean`, omitting NaN. */ \
  X(nanmin) /* As `min`, omitting NaN. */ \
  X(nanmax) /* As `max`, omitting NaN. */ \
  X(nanany) /* As `any`, omitting NaN. */ \
  X(nanall) /* As `all`, omitting NaN. */
// clang-format on
#define TURNOUT_DECLARE(name) \
  Tensor name(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
TURNOUT_REDUCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE

/// The variance: the sum of squared deviations over the count less `correction`.
Tensor var(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// The standard deviation, which is the root of `var`. It is `std` in Python and `stddev` in C++.
Tensor stddev(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// The index of the first minimum along `axis`, or among all elements.
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
/// The index of the first maximum along `axis`, or among all elements.
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
/// As `var`, omitting NaN.
Tensor nanvar(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// The standard deviation, omitting NaN.
Tensor nanstd(const Tensor& x, const Axes& axes = {}, double correction = 0, bool keepdims = false);
/// As `argmin`, omitting NaN. It is -1 where all are NaN.
Tensor nanargmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
/// As `argmax`, omitting NaN. It is -1 where all are NaN.
Tensor nanargmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);

struct CumulativeOptions {
  bool reverse = false;          // from the end of the axis to its start
  bool include_initial = false;  // one more element, 0 or 1, where the scan begins
};
/// The running sums along `axis`.
Tensor cumulative_sum(const Tensor& x, int64_t axis, CumulativeOptions options = {});
/// The running products along `axis`.
Tensor cumulative_prod(const Tensor& x, int64_t axis, CumulativeOptions options = {});
/// The running sums along `axis`, or through all elements.
Tensor cumsum(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
/// The running products along `axis`, or through all elements.
Tensor cumprod(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
/// As `cumsum`, with NaN counted as 0.
Tensor nancumsum(const Tensor& x, std::optional<int64_t> axis = {}, CumulativeOptions options = {});
/// As `cumprod`, with NaN counted as 1.
Tensor nancumprod(const Tensor& x, std::optional<int64_t> axis = {},
                  CumulativeOptions options = {});

struct RunningExtremes {
  Tensor values;
  Tensor indices;  // of equal elements, the one that the scan met last
};
/// The running minima along `axis`, and their indices.
RunningExtremes cummin(const Tensor& x, int64_t axis, bool reverse = false);
/// The running maxima along `axis`, and their indices.
RunningExtremes cummax(const Tensor& x, int64_t axis, bool reverse = false);
/// As `cummin`, omitting NaN. It gives NaN and -1 until the first number.
RunningExtremes nancummin(const Tensor& x, int64_t axis, bool reverse = false);
/// As `cummax`, omitting NaN. It gives NaN and -1 until the first number.
RunningExtremes nancummax(const Tensor& x, int64_t axis, bool reverse = false);
/// The differences between neighbours along `axis`, taken `n` times.
Tensor diff(const Tensor& x, int64_t n = 1, int64_t axis = -1,
            const std::optional<Tensor>& prepend = {}, const std::optional<Tensor>& append = {});

/// The same elements in another shape. One size may be -1.
Tensor reshape(const Tensor& x, const Integers& shape);
/// Makes one axis of those from `start_axis` to `end_axis`, both included.
Tensor flatten(const Tensor& x, int64_t start_axis = 0, int64_t end_axis = -1);
/// Makes several axes of one. One size may be -1.
Tensor unflatten(const Tensor& x, int64_t axis, const Integers& sizes);
/// Reorders the axes: axis i of the result is `axes[i]` of `x`.
Tensor permute_dims(const Tensor& x, const Extents& axes);
/// Moves axes to new places. The others keep their order.
Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination);
Tensor moveaxis(const Tensor& x, const Extents& sources, const Extents& destinations);
/// Exchanges two axes.
Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2);
/// Exchanges the last two axes.
Tensor matrix_transpose(const Tensor& x);
/// Repeats `x` along new axes and those of size 1, up to `shape`.
Tensor broadcast_to(const Tensor& x, const Integers& shape);
/// Broadcasts all to their common shape.
Tensors broadcast_arrays(const Tensors& tensors);
/// Inserts an axis of size 1.
Tensor expand_dims(const Tensor& x, int64_t axis);
/// Removes axes of size 1.
Tensor squeeze(const Tensor& x, const Extents& axes);
/// Reverses some axes, or all.
Tensor flip(const Tensor& x, const Axes& axes = {});
/// Joins tensors along an axis that they have.
Tensor concat(const Tensors& parts, int64_t axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const Tensors& parts, int64_t axis = 0);
/// Cuts `axis` into a number of equal parts. In Python a list cuts before each of its indices.
Tensors split(const Tensor& x, int64_t sections, int64_t axis = 0);
/// Before each of `indices`.
Tensors split_at(const Tensor& x, const Integers& indices, int64_t axis = 0);
/// The slices along `axis`, without that axis.
Tensors unstack(const Tensor& x, int64_t axis = 0);
/// Repeats the whole of `x` along each axis.
Tensor tile(const Tensor& x, const Integers& repetitions);
/// Repeats each element. `x` is flattened unless there is an axis. A tensor of counts is read at
/// the call.
Tensor repeat(const Tensor& x, const Integer& count, std::optional<int64_t> axis = {});
Tensor repeat(const Tensor& x, std::integral auto count, std::optional<int64_t> axis = {}) {
  return repeat(x, Integer(count), axis);
}
Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis = {});
/// Shifts elements round, by one shift for each axis or one for all. Without axes, the flattened
/// elements move.
Tensor roll(const Tensor& x, const Integers& shifts, const Axes& axes = {});
/// A matrix with a vector on diagonal `k`, or that diagonal of a matrix.
Tensor diag(const Tensor& x, int64_t k = 0);
/// The diagonal of two axes, as a new last axis.
Tensor diagonal(const Tensor& x, const Integer& offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);
/// Zeros the elements above diagonal `k`.
Tensor tril(const Tensor& x, const Integer& k = 0);
/// Zeros the elements below diagonal `k`.
Tensor triu(const Tensor& x, const Integer& k = 0);
/// Adds elements before and after each axis. `mode` is "constant", "reflect", "symmetric", "edge"
/// or "wrap".
Tensor pad(const Tensor& x, const Integers& before, const Integers& after,
           std::string_view mode = "constant", const Tensor& value = 0);
template <typename Number>
  requires std::is_arithmetic_v<Number>
Tensor pad(const Tensor& x, const Integers& before, const Integers& after, Number value) {
  return pad(x, before, after, "constant", value);
}

/// The slices at `indices` along `axis`. An index out of range is an error.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
/// For each line along `axis`, its elements at its own `indices`.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
/// As `take` with a vector of indices, and with PyTorch's order of arguments.
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index);
/// Reads along `axis` at `index`, which may be smaller than `x` on the other axes.
Tensor gather(const Tensor& x, int64_t axis, const Tensor& index);
/// `x` with `source` written where `gather` would read. The last write to an element wins.
Tensor scatter(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
/// `x` with `source` added where `gather` would read.
Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
/// As `scatter`, but each element becomes the least of itself and all that is sent to it.
Tensor scatter_min(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
/// As `scatter`, but each element becomes the greatest of itself and all that is sent to it.
Tensor scatter_max(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
/// The indices of the elements that are not 0, one tensor an axis. `x` is read at the call.
Tensors nonzero(const Tensor& x);
/// The flat positions of coordinates in `shape`. `mode` says what becomes of an index outside its
/// axis: "raise", "wrap" or "clip".
Tensor ravel_multi_index(const Tensors& indices, const Integers& shape,
                         std::string_view mode = "raise");
/// The coordinates in `shape` of flat positions, one tensor an axis.
Tensors unravel_index(const Tensor& indices, const Integers& shape);

/// What `x` would be after NumPy's `x[indices] = value`.
Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value);
/// `x` with `update` written along `axis` from `position` on. It must fit.
Tensor write_slice(const Tensor& x, const Tensor& update, const Tensor& position, int64_t axis = 0);
/// As `write_slice`, for a ring buffer: each place is taken modulo the size of the axis.
Tensor write_slice_rotating(const Tensor& x, const Tensor& update, const Tensor& position,
                            int64_t axis = 0);
/// `x` with `updates` added where `take` would read.
Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis = 0);

/// With `out_dtype`, the result is not rounded to the operands' type first.
Tensor matmul(const Tensor& x, const Tensor& y, DType out_dtype);
/// The dot products along `axis`, with `x` conjugated.
Tensor vecdot(const Tensor& x, const Tensor& y, int64_t axis = -1);
/// Contracts some last axes of `x` with as many first ones of `y`, or two lists of axes.
Tensor tensordot(const Tensor& x, const Tensor& y, int64_t count = 2);
Tensor tensordot(const Tensor& x, const Tensor& y, const Extents& x_axes, const Extents& y_axes);
/// Sums of products by Einstein's notation, as in "ij,jk->ik".
Tensor einsum(std::string_view subscripts, const Tensors& operands);
/// Both triangles of `alpha * a @ a.mT + beta * c`, or with `transpose` of `a.mT @ a`.
Tensor syrk(const Tensor& a, const std::optional<Tensor>& c = {}, double alpha = 1, double beta = 1,
            bool transpose = false);

}  // namespace turnout
