#include <cmath>
#include <numbers>

#include "ops/arrays/axes.h"
#include "ops/nn/formulas.h"
#include "turnout/nn.h"

namespace turnout::nn {
namespace {

Tensor rounded_once(const Tensor& x, const auto& formula) {
  return astype(formula(to_compute_type(x)), as_float(x.dtype()));
}

/// The branch that is not taken gets a 0, or its overflow would spoil the gradient.
Tensor exponential_below_zero(const Tensor& x, double alpha, double width) {
  const Tensor below = where(x > 0, 0, x);
  return where(x > 0, x, expm1(width == 1 ? below : below / width) * alpha);
}

}  // namespace

Tensor relu(const Tensor& x) {
  // Not `maximum`, which would pass half the gradient at 0.
  return lazy::operation("relu", {}, {x}, [](GraphBuilder& b, const Values& in) {
    const Value zero = b.scalar(b.dtype(in[0]), 0);
    return b.apply(Op::select, {b.apply(Op::less_equal, {in[0], zero}), zero, in[0]});
  });
}

Tensor sigmoid(const Tensor& x) { return elementwise(Op::sigmoid, {to_float(x)}); }
Tensor silu(const Tensor& x) { return x * sigmoid(x); }
Tensor step(const Tensor& x) { return astype(x > 0, x.dtype()); }

Tensor gelu(const Tensor& x, std::string_view approximate) {
  if (approximate == "none") return elementwise(Op::gelu, {to_float(x)});
  require(approximate == "tanh", "gelu: approximate is 'none' or 'tanh', not '{}'", approximate);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor wide = to_compute_type(x);
  return astype(wide * sigmoid(wide * (square(wide) * (0.044715 * slope) + slope)),
                as_float(x.dtype()));
}

Tensor log_one_plus_exp(const Tensor& x) {
  // Unlike `maximum` and `abs`, a selection keeps every derivative right at 0.
  return relu(x) + log1p(exp(where(x > 0, -x, x)));
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  require(beta != 0 && std::isfinite(beta), "softplus: beta must be finite and not 0, found {}",
          beta);
  const Tensor wide = to_compute_type(x);
  const Tensor steep = wide * beta;
  return astype(where(steep > threshold, wide, log_one_plus_exp(steep) / beta),
                as_float(x.dtype()));
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return rounded_once(
      x, [&](const Tensor& wide) { return where(wide > 0, wide, wide * negative_slope); });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const bool is_shared = is_certain(weight.size() == 1);
  require(is_shared || x.ndim() < 2 ? Truth(is_shared) : weight.shape() == Integers{x.shape()[1]},
          "prelu: expected one slope, or one for each channel of {}, found {}", x.shape(),
          weight.shape());
  const Tensor slope = is_weak(weight) ? weight
                       : is_shared     ? reshape(weight, {})
                                       : append_axes(weight, x.ndim() - 2);
  return where(x > 0, x, x * slope);
}

Tensor elu(const Tensor& x, double alpha) {
  return rounded_once(x,
                      [&](const Tensor& wide) { return exponential_below_zero(wide, alpha, 1); });
}

Tensor celu(const Tensor& x, double alpha) {
  require(alpha != 0, "celu: alpha cannot be 0");
  return rounded_once(
      x, [&](const Tensor& wide) { return exponential_below_zero(wide, alpha, alpha); });
}

Tensor selu(const Tensor& x) {
  return rounded_once(
      x, [](const Tensor& wide) { return elu(wide, 1.6732632423543772) * 1.0507009873554805; });
}

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  require(min_val <= max_val, "hardtanh: there is nothing from {} to {}", min_val, max_val);
  // Not `clip`, which would pass half the gradient at the ends.
  return rounded_once(x, [&](const Tensor& wide) {
    return where(wide <= min_val, min_val, where(wide >= max_val, max_val, wide));
  });
}

Tensor relu6(const Tensor& x) { return hardtanh(x, 0, 6); }

Tensor hardsigmoid(const Tensor& x) {
  return rounded_once(x, [](const Tensor& wide) { return relu6(wide + 3) / 6; });
}

Tensor hardswish(const Tensor& x) {
  return rounded_once(x, [](const Tensor& wide) { return wide * hardsigmoid(wide); });
}

Tensor mish(const Tensor& x) {
  return rounded_once(x, [](const Tensor& wide) { return wide * tanh(log_one_plus_exp(wide)); });
}

Tensor softsign(const Tensor& x) {
  return rounded_once(x, [](const Tensor& wide) { return wide / (abs(wide) + 1); });
}

Tensor logsigmoid(const Tensor& x) {
  return rounded_once(x, [](const Tensor& wide) { return -log_one_plus_exp(-wide); });
}

Tensor glu(const Tensor& x, int64_t axis) {
  axis = axis_of("glu", x, axis);
  require(x.extent(axis) % 2 == 0, "glu: an axis of {} has no halves", x.extent(axis));
  return rounded_once(x, [&](const Tensor& wide) {
    const Tensors halves = split(wide, 2, axis);
    return halves[0] * sigmoid(halves[1]);
  });
}

}  // namespace turnout::nn
