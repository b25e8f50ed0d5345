// The functions that need no factorization, or only an inverse.
#include "ops/linalg/operands.h"

namespace turnout::linalg {

Tensor cross(const Tensor& x, const Tensor& y, int64_t axis) {
  const Tensor left = moveaxis(x, axis_of("cross", x, axis), -1);
  const Tensor right = moveaxis(y, axis_of("cross", y, axis), -1);
  require(both(columns_of(left) == 3, columns_of(right) == 3),
          "cross: expected vectors of 3 elements, found {} and {}", columns_of(left),
          columns_of(right));
  const auto term = [&](int64_t i, int64_t j) {
    return left[{Ellipsis{}, i}] * right[{Ellipsis{}, j}] -
           left[{Ellipsis{}, j}] * right[{Ellipsis{}, i}];
  };
  return with_context("cross", [&] { return stack({term(1, 2), term(2, 0), term(0, 1)}, axis); });
}

Tensor diagonal(const Tensor& x, int64_t offset) {
  expect_matrices("diagonal", x);
  return turnout::diagonal(x, offset, -2, -1);
}

Tensor trace(const Tensor& x, int64_t offset, std::optional<DType> dtype) {
  expect_matrices("trace", x);
  const Tensor terms = linalg::diagonal(x, offset);
  return dtype ? astype(sum(astype(terms, *dtype), Extents{-1}), *dtype) : sum(terms, Extents{-1});
}

Tensor matrix_power(const Tensor& x, int64_t n) {
  expect_squares("matrix_power", x);
  Tensor power = n < 0 ? inverse_for("matrix_power", x, true) : x;
  std::optional<Tensor> product;
  for (; n != 0; n /= 2) {
    if (n % 2 != 0) product = product ? matmul(*product, power) : power;
    if (n / 2 != 0) power = matmul(power, power);
  }
  return product ? *product : identity_like(x);
}

Tensor outer(const Tensor& x, const Tensor& y) {
  require(x.ndim() == 1 && y.ndim() == 1, "outer: expected two vectors, found {} and {}", x.shape(),
          y.shape());
  return turnout::outer(x, y);
}

}  // namespace turnout::linalg
