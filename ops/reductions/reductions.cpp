#include "ops/reductions/reductions.h"

#include <cmath>

namespace turnout {
namespace {

/// `build` keeps the reduced axes.
template <typename Build>
Tensor reduction(std::string_view name, const Tensors& operands, const Axes& given, bool keepdims,
                 Build build) {
  const Extents axes = axes_of(name, operands[0], given);
  Extents parameters = axes;
  parameters.push_back(keepdims ? 1 : 0);
  return lazy::operation(name, parameters, operands, [=](GraphBuilder& b, const Values& in) {
    const Value kept = build(b, in, axes);
    return keepdims ? kept : b.squeeze(kept, axes);
  });
}

Tensor by(std::string_view name, Op combine, const Tensor& x, const Axes& axes, bool keepdims) {
  return reduction(name, {x}, axes, keepdims,
                   [=](GraphBuilder& b, const Values& in, const Extents& over) {
                     return b.reduce(combine, in[0], over);
                   });
}

Tensor extreme(std::string_view name, Op combine, const Tensor& x, const Axes& axes,
               bool keepdims) {
  for (const int64_t axis : axes_of(name, x, axes)) {
    if (x.shape()[axis] == 0) fail(ErrorCode::invalid_argument, "{}: axis {} is empty", name, axis);
  }
  return by(name, combine, x, axes, keepdims);
}

/// The first of the extremes, or the first NaN.
Tensor position_of(std::string_view name, Op combine, const Tensor& x, std::optional<int64_t> axis,
                   bool keepdims) {
  const Tensor top = extreme(name, combine, x, one_or_all(axis), true);
  return first_true(logical_or(x == top, isnan(x)), axis, keepdims);
}

}  // namespace

Tensor widened(const Tensor& x) {
  if (is_unsigned(x.dtype())) return astype(x, DType::u64);
  return is_signed(x.dtype()) || x.dtype() == DType::boolean ? astype(x, DType::i64) : x;
}

Tensor root_of(const Tensor& sum, double degree) {
  if (degree < 0) return pow(sum, 1 / degree);
  const Tensor is_zero = sum == 0;
  const Tensor positive = where(is_zero, 1, sum);
  return where(is_zero, 0, degree == 2 ? sqrt(positive) : pow(positive, 1 / degree));
}

Tensor first_true(const Tensor& flags, std::optional<int64_t> axis, bool keepdims) {
  if (!axis)
    return insert_axes(first_true(flatten(flags), 0, false), 0, keepdims ? flags.ndim() : 0);
  return min(where(flags, positions(flags, *axis), INT64_MAX), Extents{*axis}, keepdims);
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("sum", Op::add, widened(x), axes, keepdims);
}
Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("prod", Op::multiply, widened(x), axes, keepdims);
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme("min", Op::minimum, x, axes, keepdims);
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme("max", Op::maximum, x, axes, keepdims);
}
Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("any", Op::maximum, astype(x, DType::boolean), axes, keepdims);
}
Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return by("all", Op::minimum, astype(x, DType::boolean), axes, keepdims);
}
Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(astype(x, DType::boolean), axes, keepdims);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduction(
      "mean", {to_float(x)}, axes, keepdims,
      [](GraphBuilder& b, const Values& in, const Extents& over) { return b.mean(in[0], over); });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduction(
      "logsumexp", {to_float(x)}, axes, keepdims,
      [](GraphBuilder& b, const Values& in, const Extents& over) {
        const Value wide = b.cast(in[0], compute_type(b.dtype(in[0])));
        // Rounded, the shift has no gradient. It only has to keep the powers in range.
        const Value top = b.apply(Op::ceil, {b.reduce(Op::maximum, wide, over)});
        const Value finite = b.apply(Op::less, b.apply(Op::abs, {top}), INFINITY);
        const Value shift = b.apply(Op::select, {finite, top, b.scalar(b.dtype(wide), 0)});
        const Value total =
            b.reduce(Op::add, b.apply(Op::exp, {b.apply(Op::subtract, {wide, shift})}), over);
        return b.cast(b.apply(Op::add, {b.apply(Op::log, {total}), shift}), b.dtype(in[0]));
      });
}

Tensor var(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  if (is_complex(x.dtype()))
    return var(real(x), axes, correction, keepdims) + var(imag(x), axes, correction, keepdims);
  const DType dtype = as_float(x.dtype());
  const Tensors operands = promote({astype(x, compute_type(dtype)), correction});
  return astype(
      reduction("var", operands, axes, keepdims,
                [](GraphBuilder& b, const Values& in, const Extents& over) {
                  Size count = 1;
                  for (const int64_t axis : over) count *= b.shape(in[0])[axis];
                  const Value centred = b.apply(Op::subtract, {in[0], b.mean(in[0], over)});
                  const Value freedom =
                      b.apply(Op::subtract, {b.cast(b.sizes({count}, {}), b.dtype(in[0])), in[1]});
                  return b.apply(
                      Op::divide,
                      {b.reduce(Op::add, b.apply(Op::multiply, {centred, centred}), over),
                       b.apply(Op::maximum, freedom, 0)});
                }),
      dtype);
}

Tensor stddev(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  return astype(root_of(var(to_compute_type(x), axes, correction, keepdims)),
                part_type(as_float(x.dtype())));
}
Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of("argmin", Op::minimum, x, axis, keepdims);
}
Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of("argmax", Op::maximum, x, axis, keepdims);
}

}  // namespace turnout
