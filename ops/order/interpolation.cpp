// Values between those of a sorted sequence.
#include <cmath>

#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/elementwise/checks.h"
#include "ops/reductions/reductions.h"
#include "turnout/order.h"
#include "turnout/sorting.h"

namespace turnout {
namespace {

/// Beside an infinity, an end is still itself.
Tensor between(const Tensor& low, const Tensor& high, const Tensor& share) {
  const Tensor is_plain = isfinite(high - low);
  const Tensor first = where(is_plain, low, 0);
  const Tensor rise = where(is_plain, high, 0) - first;
  const Tensor plain = where(share < 0.5, first + rise * share, high - rise * (1 - share));
  const Tensor rest = floor(share) == share;
  return where(
      is_plain, plain,
      where(rest, where(share == 0, low, high), low * (1 - frozen(share)) + high * frozen(share)));
}

Tensor at_share(const std::string& name, const Tensor& x, const Tensor& q, double whole,
                const Axes& axes, std::string_view method, bool keepdims, bool omit_nan) {
  const Extents reduced = axes_of(name, x, axes);
  const int64_t count = std::ssize(reduced);
  const int64_t last = x.ndim() - count;
  const Tensor lines =
      to_compute_type(merge_axes(moveaxis(x, reduced, axis_range(last, x.ndim())), last, count));
  require(is_float(lines.dtype()) && is_real(q.dtype()),
          "{}: expected real numbers, found {} and {}", name, x.dtype(), q.dtype());
  const std::string complaint = fmt::format("{}: q must lie in [0, {}]", name, whole);
  Tensor shares =
      flatten(astype(q, q.dtype() == DType::f64 && !is_weak(q) ? DType::f64 : lines.dtype()));
  if (const std::optional<lazy::Number>& known = q.state()->number) {
    require(known->real >= 0 && known->real <= whole, "{}", complaint);
  } else {
    shares = unless_any(!((shares >= 0) & (shares <= whole)), shares, complaint);
  }

  const Tensor numbers = count_nonzero(logical_not(isnan(lines)), Extents{last}, true);
  const Tensor top = maximum(numbers - 1, 0);
  const Tensor place = shares / whole * astype(top, shares.dtype());
  const Tensor sorted = never_empty(sort(lines), last);
  const auto at = [&](const Tensor& index) {
    const lazy::IndicesInRange in_range(true);
    return take_along_axis(sorted, clip(astype(index, DType::i64), 0, top));
  };
  const auto choose = [&] {
    if (method == "lower") return at(floor(place));
    if (method == "higher") return at(ceil(place));
    if (method == "nearest") return at(round(place));
    if (method == "midpoint")
      return between(at(floor(place)), at(ceil(place)), astype(0.5, lines.dtype()));
    require(method == "linear",
            "{}: the method is linear, lower, higher, nearest or midpoint, not '{}'", name, method);
    return between(at(floor(place)), at(floor(place) + 1),
                   astype(place - floor(place), lines.dtype()));
  };
  const Tensor is_known = omit_nan ? numbers > 0 : numbers >= maximum(extent_of(lines, last), 1);
  Tensor result = moveaxis(astype(where(is_known, choose(), NAN), as_float(x.dtype())), -1, 0);
  for (const int64_t axis : keepdims ? reduced : Extents{}) result = expand_dims(result, axis + 1);
  return unflatten(result, 0, q.shape());
}

}  // namespace

Tensor quantile(const Tensor& x, const Tensor& q, const Axes& axes, std::string_view method,
                bool keepdims) {
  return at_share("quantile", x, q, 1, axes, method, keepdims, false);
}

Tensor nanquantile(const Tensor& x, const Tensor& q, const Axes& axes, std::string_view method,
                   bool keepdims) {
  return at_share("nanquantile", x, q, 1, axes, method, keepdims, true);
}

Tensor percentile(const Tensor& x, const Tensor& q, const Axes& axes, std::string_view method,
                  bool keepdims) {
  return at_share("percentile", x, q, 100, axes, method, keepdims, false);
}

Tensor interp(const Tensor& x, const Tensor& xp, const Tensor& fp,
              const std::optional<Tensor>& left, const std::optional<Tensor>& right,
              std::optional<double> period) {
  require(xp.ndim() == 1 ? both(fp.shape() == xp.shape(), xp.size() > 0) : Truth(false),
          "interp: expected two vectors of one length that are not empty, found {} and {}",
          xp.shape(), fp.shape());
  const DType dtype = as_float(result_type({x, xp, fp}));
  require(!is_complex(x.dtype()) && !is_complex(xp.dtype()), "interp: the positions must be real");
  DType real = compute_type(part_type(dtype));
  for (const Tensor& positions : {x, xp}) {
    if (!is_weak(positions) && to_faithful_float(positions).dtype() == DType::f64)
      real = DType::f64;
  }
  Tensor at = astype(x, real);
  Tensor knots = astype(xp, real);
  Tensor values = astype(fp, compute_type(dtype));
  if (period) {
    require(*period != 0 && std::isfinite(*period), "interp: the period cannot be {}", *period);
    const double length = std::abs(*period);
    at = remainder(at, length);
    const Tensor order = argsort(remainder(knots, length));
    knots = take(remainder(knots, length), order);
    knots = concat(
        {sliced(knots, 0, {.start = -1}) - length, knots, sliced(knots, 0, {.stop = 1}) + length});
    values = pad(take(values, order), {1}, {1}, "wrap");
  }
  const lazy::IndicesInRange in_range(true);
  const Tensor after =
      minimum(maximum(searchsorted(knots, at, "right"), 1), extent_of(knots, 0) - 1);
  const Tensor before = maximum(after - 1, 0);
  const Tensor start = take(knots, before);
  const Tensor width = take(knots, after) - start;
  const Tensor is_left = at < picked(knots, 0, 0);
  const Tensor is_right = at > picked(knots, 0, -1);
  const Tensor offset = where(is_left | is_right, 0, at - start);
  const Tensor share = where(width == 0, offset + 1, offset / where(width == 0, 1, width));
  const auto beyond = [&](const std::optional<Tensor>& given, int64_t end) {
    return astype(given.value_or(picked(values, 0, end)), values.dtype());
  };
  const Tensor inside =
      between(take(values, before), take(values, after), astype(share, part_type(values.dtype())));
  return astype(where(is_left, beyond(left, 0), where(is_right, beyond(right, -1), inside)), dtype);
}

}  // namespace turnout
