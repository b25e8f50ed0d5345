#include "ops/linalg/operands.h"
#include "turnout/type_info.h"

namespace turnout {

PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree, std::optional<double> rcond,
                      const std::optional<Tensor>& weights) {
  if (degree < 0) fail(ErrorCode::invalid_argument, "polyfit: the degree {} is negative", degree);
  if (x.ndim() != 1 || x.size() == 0 || y.ndim() < 1 || y.ndim() > 2 || y.shape()[0] != x.size() ||
      (weights && weights->shape() != x.shape())) {
    fail(ErrorCode::invalid_argument,
         "polyfit: expected a vector of points, with a value or a row and any weight for each, "
         "found {} and {}{}",
         shape_text(x), shape_text(y), weights ? " and " + shape_text(*weights) : "");
  }
  const Tensors all = promote(weights ? Tensors{x, y, *weights} : Tensors{x, y});
  const Tensor points = linalg::as_inexact("polyfit", all[0]);
  const Tensor powers = expand_dims(points, 1) * ones({degree}, points.dtype());
  Tensor basis = flip(cumulative_prod(powers, 1, {.include_initial = true}), Extents{1});
  Tensor values = astype(y, points.dtype());
  if (weights) {
    basis = basis * expand_dims(all[2], 1);
    values = values * insert_axes(all[2], 1, y.ndim() - 1);
  }
  // Columns of equal length make the problem far better conditioned.
  const Tensor lengths = linalg::vector_norm(basis, Extents{0});
  const Tensor scales = where(lengths == 0, 1, lengths);
  const double cutoff = rcond.value_or(static_cast<double>(x.size()) * finfo(points.dtype()).eps);
  const linalg::LstsqResult fit = linalg::lstsq_for("polyfit", basis / scales, values, cutoff);
  return {fit.solution / insert_axes(scales, 1, y.ndim() - 1), sqrt(fit.residuals), fit.rank,
          fit.singular_values, cutoff};
}

}  // namespace turnout
