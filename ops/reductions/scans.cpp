#include <cmath>

#include "ops/reductions/reductions.h"

namespace turnout {
namespace {

using lazy::operation;

Tensor running(std::string_view name, Op combine, const Tensor& x, int64_t axis,
               CumulativeOptions options = {}) {
  axis = axis_of(name, x, axis);
  const Extents parameters = {static_cast<int64_t>(combine), axis, options.reverse ? 1 : 0,
                              options.include_initial ? 1 : 0};
  return operation(name, parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    Value y = b.scan(combine, options.reverse ? b.flip(in[0], axis) : in[0], axis);
    if (options.include_initial) {
      Shape before(b.rank(y), 0);
      before[axis] = 1;
      y = b.pad(y, before, Shape(before.size(), 0), identity_of(combine, b.dtype(y)));
    }
    return options.reverse ? b.flip(y, axis) : y;
  });
}

RunningExtremes extremes(std::string_view name, Op combine, const Tensor& x, int64_t axis,
                         bool reverse, bool omit_nan) {
  const double filler = combine == Op::minimum ? INFINITY : -INFINITY;
  const Tensor values =
      running(name, combine, omit_nan ? without_nan(x, filler) : x, axis, {reverse});
  const Tensor hits = omit_nan ? x == values : logical_or(x == values, isnan(x));
  // The positions are stored twice, so they are as narrow as the axis allows.
  const bool is_short = is_certain(x.extent(axis) < INT32_MAX);
  const int64_t none = !reverse ? -1 : is_short ? INT32_MAX : INT64_MAX;
  const Tensor places = astype(positions(x, axis), is_short ? DType::i32 : DType::i64);
  const Tensor latest = astype(running(name, reverse ? Op::minimum : Op::maximum,
                                       where(hits, places, none), axis, {reverse}),
                               DType::i64);
  if (!omit_nan || !is_float(x.dtype())) return {values, latest};
  return {where(latest == none, NAN, values), where(latest == none, -1, latest)};
}

/// All but one end of `axis`. Either end leaves the same expression for the size.
Tensor shortened(const Tensor& x, int64_t axis, int64_t start) {
  return operation("diff", {axis, start}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.slice(in[0], axis, start, max(b.shape(in[0])[axis] - 1, 0));
  });
}

/// A scalar becomes one element along `axis` of `x`.
Tensor as_border(const Tensor& border, const Tensor& x, int64_t axis) {
  if (border.ndim() != 0) return border;
  return operation("diff_border", {axis}, promote({border, x}),
                   [=](GraphBuilder& b, const Values& in) {
                     Shape shape = b.shape(in[1]);
                     shape[axis] = 1;
                     return b.broadcast_to(in[0], shape);
                   });
}

}  // namespace

Tensor accumulate(Op combine, const Tensor& x, int64_t axis, CumulativeOptions options) {
  return running("accumulate", combine, x, axis, options);
}

Tensor cumulative_sum(const Tensor& x, int64_t axis, CumulativeOptions options) {
  return running("cumulative_sum", Op::add, widened(x), axis, options);
}
Tensor cumulative_prod(const Tensor& x, int64_t axis, CumulativeOptions options) {
  return running("cumulative_prod", Op::multiply, widened(x), axis, options);
}
Tensor cumsum(const Tensor& x, std::optional<int64_t> axis, CumulativeOptions options) {
  return cumulative_sum(axis ? x : flatten(x), axis.value_or(0), options);
}
Tensor cumprod(const Tensor& x, std::optional<int64_t> axis, CumulativeOptions options) {
  return cumulative_prod(axis ? x : flatten(x), axis.value_or(0), options);
}
Tensor nancumsum(const Tensor& x, std::optional<int64_t> axis, CumulativeOptions options) {
  return cumsum(without_nan(x, 0), axis, options);
}
Tensor nancumprod(const Tensor& x, std::optional<int64_t> axis, CumulativeOptions options) {
  return cumprod(without_nan(x, 1), axis, options);
}

RunningExtremes cummin(const Tensor& x, int64_t axis, bool reverse) {
  return extremes("cummin", Op::minimum, x, axis, reverse, false);
}
RunningExtremes cummax(const Tensor& x, int64_t axis, bool reverse) {
  return extremes("cummax", Op::maximum, x, axis, reverse, false);
}
RunningExtremes nancummin(const Tensor& x, int64_t axis, bool reverse) {
  return extremes("nancummin", Op::minimum, x, axis, reverse, true);
}
RunningExtremes nancummax(const Tensor& x, int64_t axis, bool reverse) {
  return extremes("nancummax", Op::maximum, x, axis, reverse, true);
}

Tensor diff(const Tensor& x, int64_t n, int64_t axis, const std::optional<Tensor>& prepend,
            const std::optional<Tensor>& append) {
  if (n < 0) fail(ErrorCode::invalid_argument, "diff: the order {} is negative", n);
  axis = axis_of("diff", x, axis);
  if (n == 0) return x;
  Tensors parts = {x};
  if (prepend) parts.insert(parts.begin(), as_border(*prepend, x, axis));
  if (append) parts.push_back(as_border(*append, x, axis));
  Tensor y = parts.size() == 1 ? x : with_context("diff", [&] { return concat(parts, axis); });
  for (; n > 0 && !is_certain(y.shape()[axis] == 0); --n) {
    const Tensor later = shortened(y, axis, 1);
    const Tensor earlier = shortened(y, axis, 0);
    y = y.dtype() == DType::boolean ? later != earlier : later - earlier;
  }
  return y;
}

}  // namespace turnout
