// What the functions of turnout::linalg share. `name` is the function that an error blames.
#pragma once

#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "ops/elementwise/promotion.h"
#include "turnout/linalg.h"

namespace turnout::linalg {

inline const Integer& rows_of(const Tensor& x) { return x.extent(-2); }
inline const Integer& columns_of(const Tensor& x) { return x.extent(-1); }
inline Tensor adjoint(const Tensor& x) { return conj(matrix_transpose(x)); }

inline void expect_matrices(std::string_view name, const Tensor& x) {
  require(x.ndim() >= 2, "{}: expected a matrix, found {}", name, x.shape());
}

inline void expect_squares(std::string_view name, const Tensor& x) {
  require(x.ndim() < 2 ? Truth(false) : rows_of(x) == columns_of(x),
          "{}: expected a square matrix, found {}", name, x.shape());
}

/// In f32, f64 or a complex type.
inline Tensor as_inexact(std::string_view name, const Tensor& x) {
  const DType dtype = compute_type(as_float(x.dtype()));
  if (!is_inexact(dtype)) fail(ErrorCode::unsupported, "{}: {} is only for storage", name, dtype);
  return astype(x, dtype);
}

/// Records an operation with several results. Whatever `build` captures, but for the name, must be
/// among the `parameters`.
inline Tensors operation_on(std::string_view name, const Extents& parameters, Tensors operands,
                            const BuildBody& build) {
  const auto make = [&] {
    return [build](GraphBuilder& b, const Values& in, lazy::Sizes) { return build(b, in); };
  };
  return lazy::record(lazy::find_recipe(name, parameters, make), std::move(operands));
}

Tensor identity_like(const Tensor& squares);

CholeskyResult cholesky_for(std::string_view name, const Tensor& x, bool upper, bool may_fail);
/// `vectors` is as in ir/matrices.h. Where only a run can tell whether the matrix is wide, those of
/// a singular value of 0 may be short.
SvdResult svd_for(std::string_view name, const Tensor& x, int vectors);
/// Unless it `complains`, a singular matrix gives infinities and NaNs.
Tensor inverse_for(std::string_view name, const Tensor& x, bool complains);
LstsqResult lstsq_for(std::string_view name, const Tensor& a, const Tensor& b,
                      const std::optional<Tensor>& rtol);

}  // namespace turnout::linalg
