#include "ops/linalg/operands.h"
#include "ops/reductions/reductions.h"
#include "turnout/type_info.h"

namespace turnout {

namespace {

/// The fit, and the weighted matrix of powers.
std::pair<PolyfitResult, Tensor> fitted(const Tensor& x, const Tensor& y, int64_t degree,
                                        std::optional<double> rcond,
                                        const std::optional<Tensor>& weights) {
  if (degree < 0) fail(ErrorCode::invalid_argument, "polyfit: the degree {} is negative", degree);
  const bool has_ranks = x.ndim() == 1 && (y.ndim() == 1 || y.ndim() == 2);
  require(!has_ranks ? Truth(false)
                     : both(both(x.size() > 0, y.shape()[0] == x.size()),
                            weights.value_or(x).shape() == x.shape()),
          "polyfit: expected a vector of points, with a value or a row and any weight for each, "
          "found {} and {}{}",
          x.shape(), y.shape(), weights ? fmt::format(" and {}", weights->shape()) : "");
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
  // Where the number of points is open, `lstsq` works out the cutoff, and NaN stands for it here.
  const std::optional<int64_t> count = as_number(x.size());
  if (count && !rcond) rcond = static_cast<double>(*count) * finfo(points.dtype()).eps;
  const linalg::LstsqResult fit = linalg::lstsq_for("polyfit", basis / scales, values, rcond);
  return {{fit.solution / insert_axes(scales, 1, y.ndim() - 1), root_of(fit.residuals), fit.rank,
           fit.singular_values, rcond.value_or(NAN)},
          basis};
}

}  // namespace

PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree, std::optional<double> rcond,
                      const std::optional<Tensor>& weights) {
  return fitted(x, y, degree, rcond, weights).first;
}

PolyfitDetails polyfit_ex(const Tensor& x, const Tensor& y, int64_t degree,
                          std::optional<double> rcond, const std::optional<Tensor>& weights,
                          bool centered) {
  const Tensor points = linalg::as_inexact("polyfit", astype(x, result_type({x, y})));
  const Tensor center = centered ? mean(points) : zeros({}, points.dtype());
  Tensor scale = centered ? stddev(points, {}, 1) : ones({}, part_type(points.dtype()));
  scale = where(scale > 0, scale, 1);
  const auto [fit, basis] = fitted((points - center) / scale, y, degree, rcond, weights);
  return {fit.coefficients,
          linalg::qr(basis, "r").r,
          max(x.size() - (degree + 1), 0),
          fit.residual_norm,
          center,
          scale};
}

}  // namespace turnout
