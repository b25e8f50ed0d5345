// Reductions that omit NaN.
#include <cmath>

#include "ops/reductions/reductions.h"

namespace turnout {
namespace {

using Reduction = Tensor (*)(const Tensor&, const Axes&, bool);

Tensor count_numbers(const Tensor& x, const Axes& axes, bool keepdims) {
  return astype(count_nonzero(logical_not(isnan(x)), axes, keepdims), part_type(x.dtype()));
}

Tensor extreme(Reduction reduce, double filler, const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor found = reduce(without_nan(x, filler), axes, keepdims);
  return is_float(x.dtype()) ? where(all(isnan(x), axes, keepdims), NAN, found) : found;
}

Tensor position_of(Reduction reduce, double filler, const Tensor& x, std::optional<int64_t> axis,
                   bool keepdims) {
  const Tensor top = reduce(without_nan(x, filler), one_or_all(axis), true);
  const Tensor first = first_true(x == top, axis, keepdims);
  return where(first == INT64_MAX, -1, first);
}

}  // namespace

Tensor without_nan(const Tensor& x, double filler) {
  return is_real(x.dtype()) && !is_float(x.dtype()) ? x : where(isnan(x), filler, x);
}

Tensor nansum(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(without_nan(x, 0), axes, keepdims);
}
Tensor nanprod(const Tensor& x, const Axes& axes, bool keepdims) {
  return prod(without_nan(x, 1), axes, keepdims);
}
Tensor nanany(const Tensor& x, const Axes& axes, bool keepdims) {
  return any(without_nan(x, 0), axes, keepdims);
}

Tensor nanall(const Tensor& x, const Axes& axes, bool keepdims) {
  return all(without_nan(x, 1), axes, keepdims);
}

Tensor nanmin(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme(min, INFINITY, x, axes, keepdims);
}
Tensor nanmax(const Tensor& x, const Axes& axes, bool keepdims) {
  return extreme(max, -INFINITY, x, axes, keepdims);
}
Tensor nanargmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of(min, INFINITY, x, axis, keepdims);
}
Tensor nanargmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return position_of(max, -INFINITY, x, axis, keepdims);
}

Tensor nanmean(const Tensor& x, const Axes& axes, bool keepdims) {
  const DType dtype = as_float(x.dtype());
  const Tensor wide = astype(x, compute_type(dtype));
  return astype(nansum(wide, axes, keepdims) / count_numbers(wide, axes, keepdims), dtype);
}

Tensor nanvar(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  const DType dtype = as_float(x.dtype());
  const Tensor wide = to_faithful_float(x);
  const Tensor centred = where(isnan(wide), 0, wide - nanmean(wide, axes, true));
  const Tensor freedom = count_numbers(wide, axes, keepdims) - correction;
  const Tensor squares = real(centred * conj(centred));
  return astype(sum(squares, axes, keepdims) / where(freedom > 0, freedom, NAN), part_type(dtype));
}

Tensor nanstd(const Tensor& x, const Axes& axes, double correction, bool keepdims) {
  const DType dtype = as_float(x.dtype());
  return astype(root_of(nanvar(to_faithful_float(x), axes, correction, keepdims)),
                part_type(dtype));
}

}  // namespace turnout
