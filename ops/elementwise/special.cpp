#include "turnout/special.h"

#include <cmath>
#include <numbers>

#include "ops/elementwise/promotion.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

Tensor upper_tail(const Tensor& x) { return erfc(x * (1 / std::numbers::sqrt2)) * 0.5; }

}  // namespace

Tensor ndtr(const Tensor& x) {
  return astype(upper_tail(-to_compute_type(x)), as_float(x.dtype()));
}

// Each branch gets an argument that suits it, or one that is not taken would spoil the gradient.
Tensor log_ndtr(const Tensor& x) {
  const Tensor wide = to_compute_type(x);
  const Tensor is_far = wide < (wide.dtype() == DType::f64 ? -20 : -8);
  const Tensor is_positive = wide > 0;
  const Tensor tail = upper_tail(where(is_positive, wide, where(is_far, 0, -wide)));
  const Tensor near = where(is_positive, log1p(-tail), log(where(is_positive, 1, tail)));

  // The asymptotic series 1 - 1/x^2 + 3/x^4 - ...
  const Tensor far = where(is_far, -wide, 20);
  const Tensor step = 1 / square(far);
  Tensor series = step * -19;
  for (int odd = 17; odd > 0; odd -= 2) series = step * -odd * (series + 1);
  const Tensor beyond =
      log1p(series) - log(far) - far * (far * 0.5) - (std::log(2 * std::numbers::pi) / 2);
  return astype(where(is_far, beyond, near), as_float(x.dtype()));
}

}  // namespace turnout
