// A polynomial is a vector of coefficients, that of the highest power first.
#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// The polynomial `p`, with the highest power first, at `(x - center) / scale`. Further axes of `p`
/// broadcast against `x`.
Tensor polyval(const Tensor& p, const Tensor& x, const std::optional<Tensor>& center = {},
               const std::optional<Tensor>& scale = {});

/// The derivative of order `m` of a polynomial.
Tensor polyder(const Tensor& p, int64_t m = 1);
/// The derivative of `p` times `q`.
Tensor polyder_product(const Tensor& p, const Tensor& q);

struct Quotient {
  Tensor numerator;
  Tensor denominator;
};
/// The derivative of `p` over `q`.
Quotient polyder_quotient(const Tensor& p, const Tensor& q);

/// The integral of order `m`. `k` is the constant of each integration, or one for all.
Tensor polyint(const Tensor& p, int64_t m = 1, const Tensor& k = 0);

}  // namespace turnout
