// What the functions of turnout::linalg share. `name` is the function that an error blames.
#pragma once

#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "ops/elementwise/promotion.h"
#include "turnout/linalg.h"

namespace turnout::linalg {

inline int64_t rows_of(const Tensor& x) { return x.shape().end()[-2]; }
inline int64_t columns_of(const Tensor& x) { return x.shape().back(); }
inline Tensor adjoint(const Tensor& x) { return conj(matrix_transpose(x)); }

inline void expect_matrices(std::string_view name, const Tensor& x) {
  if (x.ndim() < 2)
    fail(ErrorCode::invalid_argument, "{}: expected a matrix, found {}", name, shape_text(x));
}

inline void expect_squares(std::string_view name, const Tensor& x) {
  if (x.ndim() < 2 || rows_of(x) != columns_of(x))
    fail(ErrorCode::invalid_argument, "{}: expected a square matrix, found {}", name,
         shape_text(x));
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
                            const lazy::Recipe::Build& build) {
  return lazy::record(lazy::find_recipe(name, parameters, [&] { return build; }),
                      std::move(operands));
}

Tensor identity_like(const Tensor& squares);

CholeskyResult cholesky_for(std::string_view name, const Tensor& x, bool upper, bool may_fail);
/// `vectors` is as in ir/matrices.h.
SvdResult svd_for(std::string_view name, const Tensor& x, int vectors);
/// Unless it `complains`, a singular matrix gives infinities and NaNs.
Tensor inverse_for(std::string_view name, const Tensor& x, bool complains);
LstsqResult lstsq_for(std::string_view name, const Tensor& a, const Tensor& b,
                      const std::optional<Tensor>& rtol);

}  // namespace turnout::linalg
