// Activation functions that take several scalar operations.
#include "formats/onnx/networks/activations.h"

#include <array>
#include <cmath>
#include <numbers>

namespace turnout::onnx {
namespace {

/// An operator that computes `formula` of its first input, and rounds once.
template <Term (*formula)(const Term& x, Call& call)>
Value rounded_once(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0);
  return formula(x.widened(), call).cast(x.dtype());
}

Value relu(GraphBuilder& builder, Call& call) {
  return builder.apply(Op::maximum, call.input(0), 0);
}

Value parametric_relu(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0);
  return leaky_relu_of(x, input_term(builder, call, 1).broadcast_to(x.shape()));
}

Value clip(GraphBuilder& builder, Call& call) {
  Value x = call.input(0);
  if (call.opset() < 11) {
    if (call.has("min")) x = builder.apply(Op::maximum, x, call.real("min"));
    if (call.has("max")) x = builder.apply(Op::minimum, x, call.real("max"));
    return x;
  }
  if (call.has_input(1)) x = builder.apply(Op::maximum, {x, builder.reshape(call.input(1), {})});
  if (call.has_input(2)) x = builder.apply(Op::minimum, {x, builder.reshape(call.input(2), {})});
  return x;
}

Term leaky_relu(const Term& x, Call& call) {
  return leaky_relu_of(x, x.like(call.real("alpha", 0.01F)));
}
Term thresholded_relu(const Term& x, Call& call) {
  return thresholded_relu_of(x, call.real("alpha", 1.0F));
}
Term hard_sigmoid(const Term& x, Call& call) {
  return hard_sigmoid_of(x, call.real("alpha", 0.2F), call.real("beta", 0.5F));
}
Term hard_swish(const Term& x, Call&) { return x * hard_sigmoid_of(x, 1.0 / 6, 0.5); }
Term elu(const Term& x, Call& call) { return elu_of(x, call.real("alpha", 1.0F)); }
Term selu(const Term& x, Call& call) {
  return elu_of(x, call.real("alpha", 1.6732632F)) * call.real("gamma", 1.050701F);
}
Term celu(const Term& x, Call& call) {
  const double alpha = call.real("alpha", 1.0F);
  return choose(x < 0, (x / alpha).map(Op::expm1) * alpha, x);
}
Term softplus(const Term& x, Call&) { return softplus_of(x); }
Term softsign(const Term& x, Call&) { return softsign_of(x); }
Term mish(const Term& x, Call&) { return x * softplus_of(x).map(Op::tanh); }
Term swish(const Term& x, Call& call) { return swish_of(x, call.real("alpha", 1.0F)); }
Term quick_gelu(const Term& x, Call& call) { return swish_of(x, call.real("alpha", 1.702F)); }

Term shrink(const Term& x, Call& call) {
  const double bound = call.real("lambd", 0.5F);
  const double bias = call.real("bias", 0.0F);
  return choose(x < -bound, x + bias, choose(x > bound, x - bias, 0));
}

Term tanh_gelu(const Term& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel where u is negative.
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * (x * ((x * x * (0.044715 * slope)) + slope)).map(Op::sigmoid);
}

Term gelu(const Term& x, Call& call) {
  const std::string_view form = read_choice(call, "approximate", {"none", "tanh"});
  return form == "none" ? x.map(Op::gelu) : tanh_gelu(x);
}

Term bias_of(const Term& x, Call& call) {
  return x.like(call.input(1)).checked({x.extent(-1)}, "the bias").widened();
}

Term bias_gelu(const Term& x, Call& call) { return (x + bias_of(x, call)).map(Op::gelu); }
Term fast_gelu(const Term& x, Call& call) {
  return tanh_gelu(call.has_input(1) ? x + bias_of(x, call) : x);
}

template <Term (*gate)(const Term& x, Call& call)>
Term gated(const Term& x, Call& call) {
  return gate(x, call) * x.like(call.input(1)).checked(x.shape(), "the second input").widened();
}

constexpr auto operators = std::to_array<Operator>({
    {"Celu", rounded_once<celu>},
    {"Clip", clip},
    {"Elu", rounded_once<elu>},
    {"GeGLU", rounded_once<gated<gelu>>},
    {"Gelu", rounded_once<gelu>},
    {"HardSigmoid", rounded_once<hard_sigmoid>},
    {"HardSwish", rounded_once<hard_swish>},
    {"LeakyRelu", rounded_once<leaky_relu>},
    {"Mish", rounded_once<mish>},
    {"PRelu", parametric_relu},
    {"Relu", relu},
    {"Selu", rounded_once<selu>},
    {"Shrink", rounded_once<shrink>},
    {"Softplus", rounded_once<softplus>},
    {"Softsign", rounded_once<softsign>},
    {"SwiGLU", rounded_once<gated<swish>>},
    {"Swish", rounded_once<swish>},
    {"ThresholdedRelu", rounded_once<thresholded_relu>},
    {"com.microsoft.BiasGelu", rounded_once<bias_gelu>},
    {"com.microsoft.FastGelu", rounded_once<fast_gelu>},
    {"com.microsoft.Gelu", rounded_once<gelu>},
    {"com.microsoft.QuickGelu", rounded_once<quick_gelu>},
});

}  // namespace

Term leaky_relu_of(const Term& x, const Term& slope) { return choose(x < 0, x * slope, x); }

Term thresholded_relu_of(const Term& x, double threshold) { return choose(x > threshold, x, 0); }

Term hard_sigmoid_of(const Term& x, double alpha, double beta) {
  return ((x * alpha) + beta).at_least(0).at_most(1);
}

Term elu_of(const Term& x, double alpha) { return choose(x < 0, x.map(Op::expm1) * alpha, x); }

Term softplus_of(const Term& x) {
  // In this form the exponential cannot overflow.
  return x.at_least(0) + (-x.map(Op::abs)).map(Op::exp).map(Op::log1p);
}

Term softsign_of(const Term& x) { return x / (x.map(Op::abs) + 1); }

Term swish_of(const Term& x, double alpha) {
  return x * (alpha == 1 ? x : x * alpha).map(Op::sigmoid);
}

std::span<const Operator> activation_operators() { return operators; }

}  // namespace turnout::onnx
