// What follows from the singular values that count.
#include "ops/linalg/operands.h"
#include "turnout/transforms.h"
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

std::optional<Tensor> as_fixed(const std::optional<Tensor>& rtol) {
  return rtol ? std::optional(stop_gradient(*rtol)) : rtol;
}

// Singular vectors have no derivatives where values repeat, but these two have. Their rules are
// those of Golub and Pereyra, for a rank that stays the same.

Tensor pseudoinverse(std::string_view name, const Tensor& x, const std::optional<Tensor>& rtol) {
  const auto function = [&](const Tensors& in) {
    const SvdResult parts = svd_for(name, in[0], 1);
    return Tensors{
        matmul(scaled_basis(parts, significant(in[0], parts.s, rtol)), adjoint(parts.u))};
  };
  const auto rule = [&](const Tensors& in, const Tensors& tangents) {
    const Tensor& a = in[0];
    const Tensor p = pseudoinverse(name, a, rtol);
    const Tensor turned = adjoint(tangents[0]);
    const Tensor by_range = matmul(p, matmul(adjoint(p), turned - matmul(matmul(turned, a), p)));
    const Tensor by_rows = matmul(matmul(turned, adjoint(p)), p);
    return Differentiated{
        {p},
        {by_range + by_rows - matmul(matmul(p, a), by_rows) - matmul(matmul(p, tangents[0]), p)}};
  };
  return custom_jvp(function, rule)({x})[0];
}

Tensor shortest_fit(std::string_view name, const Tensor& a, const Tensor& b,
                    const std::optional<Tensor>& rtol) {
  const auto function = [&](const Tensors& in) {
    const SvdResult parts = svd_for(name, in[0], 1);
    return Tensors{matmul(scaled_basis(parts, significant(in[0], parts.s, rtol)),
                          matmul(adjoint(parts.u), in[1]))};
  };
  const auto rule = [&](const Tensors& in, const Tensors& tangents) {
    const Tensor x = shortest_fit(name, in[0], in[1], rtol);
    const Tensor p = pseudoinverse(name, in[0], rtol);
    const Tensor turned = adjoint(tangents[0]);
    const Tensor by_range = matmul(adjoint(p), matmul(turned, in[1] - matmul(in[0], x)));
    const Tensor by_rows = matmul(turned, matmul(adjoint(p), x));
    const Tensor to_fit = tangents[1] - matmul(tangents[0], x) + by_range - matmul(in[0], by_rows);
    return Differentiated{{x}, {matmul(p, to_fit) + by_rows}};
  };
  return custom_jvp(function, rule)({a, b})[0];
}

}  // namespace

Tensor pinv(const Tensor& x, const std::optional<Tensor>& rtol) {
  expect_matrices("pinv", x);
  return pseudoinverse("pinv", as_inexact("pinv", x), as_fixed(rtol));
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
  const Tensor matrix = as_inexact(name, both[0]);
  const SvdResult parts = svd_for(name, matrix, 1);
  const Tensor counts = significant(a, parts.s, rtol);
  Tensor solution = shortest_fit(name, matrix, right, as_fixed(rtol));
  const Tensor rest = right - matmul(matrix, solution);
  Tensor residuals = sum(real(rest * conj(rest)), Extents{-2});
  if (b.ndim() == 1) solution = squeeze(solution, {-1});
  return {solution, residuals, count_nonzero(counts, Extents{-1}), parts.s};
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const std::optional<Tensor>& rtol) {
  return lstsq_for("lstsq", a, b, rtol);
}

}  // namespace turnout::linalg
