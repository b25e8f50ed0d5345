#include "turnout/special.h"

#include <cmath>
#include <numbers>

#include "ops/elementwise/promotion.h"
#include "turnout/operations.h"
#include "turnout/transforms.h"

namespace turnout {
namespace {

Tensor upper_tail(const Tensor& x) { return erfc(x * (1 / std::numbers::sqrt2)) * 0.5; }

constexpr double half_root_pi = 0.5 / std::numbers::inv_sqrtpi;

/// Winitzki's estimate has two or three digits, and each of Halley's steps triples them.
Tensor inverse_erf(const Tensor& x) {
  constexpr double shape = 0.147;
  const Tensor size = abs(x);
  const Tensor depth = -(log1p(size) + log1p(-size));
  const Tensor offset = (2 / (std::numbers::pi * shape)) - depth * 0.5;
  Tensor y = sqrt(maximum(depth, 0) / shape / (sqrt(square(offset) + depth / shape) + offset));
  for (int step = 0; step < (x.dtype() == DType::f64 ? 3 : 2); ++step) {
    const Tensor excess = where(size < 0.5, erf(y) - size, (1 - size) - erfc(y));
    const Tensor newton = excess * exp(square(y)) * half_root_pi;
    y = y - newton / (1 + y * newton);
  }
  return copysign(where(size == 1, INFINITY, y), x);
}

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

Tensor erfinv(const Tensor& x) {
  const auto rule = [](const Tensors& in, const Tensors& tangents) {
    const Tensor y = erfinv(in[0]);
    return Differentiated{{y}, {tangents[0] * (exp(square(y)) * half_root_pi)}};
  };
  const Function function =
      custom_jvp([](const Tensors& in) { return Tensors{inverse_erf(in[0])}; }, rule);
  return astype(function({to_compute_type(x)})[0], as_float(x.dtype()));
}

}  // namespace turnout
