// What follows from the singular values that count.
#include "ops/linalg/operands.h"
#include "turnout/type_info.h"

namespace turnout::linalg {
namespace {

/// Which of the singular values `s` of `x` count.
Tensor significant(const Tensor& x, const Tensor& s, const std::optional<Tensor>& rtol) {
  const Tensor usual = astype(max(rows_of(x), columns_of(x)), s.dtype()) * finfo(s.dtype()).eps;
  if (rtol && rtol->ndim() > 0)
    return s > s[{Ellipsis{}, Slice{0, 1}}] * expand_dims(astype(*rtol, s.dtype()), -1);
  return s > s[{Ellipsis{}, Slice{0, 1}}] * rtol.value_or(usual);
}

/// V over the singular values, so that only U^H is left of the pseudoinverse.
Tensor scaled_basis(const SvdResult& parts, const Tensor& counts) {
  return adjoint(parts.vh) * expand_dims(where(counts, reciprocal(parts.s), 0), -2);
}

}  // namespace

Tensor pinv(const Tensor& x, const std::optional<Tensor>& rtol) {
  const SvdResult parts = svd_for("pinv", x, 1);
  return matmul(scaled_basis(parts, significant(x, parts.s, rtol)), adjoint(parts.u));
}

Tensor matrix_rank(const Tensor& x, const std::optional<Tensor>& rtol) {
  return count_nonzero(significant(x, svd_for("matrix_rank", x, 0).s, rtol), Extents{-1});
}

LstsqResult lstsq_for(std::string_view name, const Tensor& a, const Tensor& b,
                      const std::optional<Tensor>& rtol) {
  expect_matrices(name, a);
  require(b.ndim() == 0 ? Truth(false) : b.extent(b.ndim() == 1 ? 0 : -2) == rows_of(a),
          "{}: a matrix of {} does not fit a right side of {}", name, a.shape(), b.shape());
  const Tensors both = promote({a, b});
  const Tensor right = as_inexact(name, b.ndim() == 1 ? expand_dims(both[1], -1) : both[1]);
  const SvdResult parts = svd_for(name, both[0], 1);
  const Tensor counts = significant(a, parts.s, rtol);
  Tensor solution = matmul(scaled_basis(parts, counts), matmul(adjoint(parts.u), right));
  Tensor residuals = sum(square(abs(right - matmul(both[0], solution))), Extents{-2});
  if (b.ndim() == 1) solution = squeeze(solution, {-1});
  return {solution, residuals, count_nonzero(counts, Extents{-1}), parts.s};
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const std::optional<Tensor>& rtol) {
  return lstsq_for("lstsq", a, b, rtol);
}

}  // namespace turnout::linalg
