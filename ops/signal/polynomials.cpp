#include "turnout/polynomials.h"

#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "turnout/signals.h"
#include "turnout/transforms.h"

namespace turnout {
namespace {

void check(std::string_view name, const Tensor& p, int64_t shortest, int64_t order = 1) {
  require(both(p.ndim() == 1, p.size() >= shortest),
          "{}: expected a vector of coefficients, found {}", name, p.shape());
  if (order < 0) fail(ErrorCode::invalid_argument, "{}: the order {} is negative", name, order);
}

/// The power that goes with each coefficient. Integers become 64 bits wide, as in NumPy.
Tensor powers(const Tensor& p) {
  const Tensor counted = extent_of(p, 0) - 1 - positions(p, 0);
  return is_inexact(p.dtype()) ? astype(counted, part_type(p.dtype())) : counted;
}

/// p' q + sign p q'. Without their shift, both derivatives end in a 0 and are never empty.
Tensor product_rule(std::string_view name, const Tensor& p, const Tensor& q, int sign) {
  check(name, p, 1);
  check(name, q, 1);
  const DType dtype = result_type({p, q});
  if (is_half(dtype))
    return astype(product_rule(name, to_compute_type(p), to_compute_type(q), sign), dtype);
  const Tensor both = convolve(p * powers(p), q) + sign * convolve(p, q * powers(q));
  return sliced(both, 0, {.stop = -1});
}

}  // namespace

Tensor polyval(const Tensor& p, const Tensor& x, const std::optional<Tensor>& center,
               const std::optional<Tensor>& scale) {
  require(p.ndim() != 0, "polyval: expected coefficients, found a scalar");
  return with_context("polyval", [&] {
    Tensor at = promote_to_compute_type({p, x})[1];
    if (center) at = at - *center;
    if (scale) at = at / *scale;
    Tensor value = zeros_like(at);
    if (const std::optional<int64_t> count = as_number(p.shape()[0])) {
      for (int64_t i = 0; i < *count; ++i) value = value * at + picked(p, 0, i);
    } else {
      const auto step = [&](const Tensors& carry, const Tensors& row) -> Scanned {
        return {{carry[0] * at + row[0]}};
      };
      value = scan(step, {zeros_like(value + sum(p, Extents{0}))}, {p}).carry[0];
    }
    const DType dtype = result_type({p, x, center.value_or(x), scale.value_or(x)});
    return is_half(dtype) ? astype(value, dtype) : value;
  });
}

Tensor polyder(const Tensor& p, int64_t m) {
  check("polyder", p, 0, m);
  if (is_half(p.dtype())) return astype(polyder(to_compute_type(p), m), p.dtype());
  Tensor derivative = p;
  for (; m > 0 && !is_certain(derivative.size() == 0); --m)
    derivative = sliced(derivative * powers(derivative), 0, {.stop = -1});
  return derivative;
}

Tensor polyder_product(const Tensor& p, const Tensor& q) {
  return product_rule("polyder_product", p, q, 1);
}

Quotient polyder_quotient(const Tensor& p, const Tensor& q) {
  const Tensor numerator = product_rule("polyder_quotient", p, q, -1);
  const Tensor below = astype(q, numerator.dtype());
  return {numerator, convolve(below, below)};
}

Tensor polyint(const Tensor& p, int64_t m, const Tensor& k) {
  check("polyint", p, 0, m);
  require(both(k.ndim() <= 1, either(k.size() == 1, k.size() >= m)),
          "polyint: expected 1 or {} constants, found {}", m, k.shape());
  if (m == 0) return p;
  const Tensors operands = promote_to_compute_type({p, k}, true);
  const Tensor constants = flatten(operands[1]);
  Tensor integral = operands[0];
  for (int64_t i = 0; i < m; ++i) {
    const Tensor constant = k.size() == 1 ? constants : sliced(constants, 0, {i, i + 1});
    integral = concat({integral / (powers(integral) + 1), constant});
  }
  return astype(integral, as_float(result_type({p, k})));
}

}  // namespace turnout
