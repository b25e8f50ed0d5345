// Activation functions that take several scalar operations.
#include "formats/onnx/networks/activations.h"

#include <cctype>
#include <cmath>
#include <numbers>

namespace turnout::onnx {
namespace {

/// An operator that computes `formula` of its first input, and rounds once.
template <Tensor (*formula)(const Tensor& x, Call& call)>
Tensor rounded_once(Call& call) {
  const Tensor x = call.tensor(0);
  return astype(formula(widen(x), call), x.dtype());
}

Tensor relu(Call& call) { return nn::relu(call.tensor(0)); }

Tensor parametric_relu(Call& call) {
  const Tensor x = call.tensor(0);
  return leaky_relu_of(x, broadcast_to(call.tensor(1), x.shape()));
}

Tensor clipped(Call& call) {
  const auto bound = [&](std::size_t index, std::string_view name) -> std::optional<Tensor> {
    if (call.opset() < 11 && call.has(name)) return astype(call.real(name), call.tensor(0).dtype());
    if (call.opset() >= 11 && call.has_input(index)) return reshape(call.tensor(index), {});
    return std::nullopt;
  };
  return clip(call.tensor(0), bound(1, "min"), bound(2, "max"));
}

Tensor leaky_relu(const Tensor& x, Call& call) {
  return leaky_relu_of(x, astype(call.real("alpha", 0.01F), x.dtype()));
}
Tensor thresholded_relu(const Tensor& x, Call& call) {
  return thresholded_relu_of(x, call.real("alpha", 1.0F));
}
Tensor hard_sigmoid(const Tensor& x, Call& call) {
  return hard_sigmoid_of(x, call.real("alpha", 0.2F), call.real("beta", 0.5F));
}
Tensor hard_swish(const Tensor& x, Call&) { return x * hard_sigmoid_of(x, 1.0 / 6, 0.5); }
Tensor elu(const Tensor& x, Call& call) { return nn::elu(x, call.real("alpha", 1.0F)); }
Tensor selu(const Tensor& x, Call& call) {
  return nn::elu(x, call.real("alpha", 1.6732632F)) * call.real("gamma", 1.050701F);
}
Tensor celu(const Tensor& x, Call& call) { return nn::celu(x, call.real("alpha", 1.0F)); }
Tensor softplus(const Tensor& x, Call&) { return nn::log_one_plus_exp(x); }
Tensor softsign(const Tensor& x, Call&) { return nn::softsign(x); }
Tensor mish(const Tensor& x, Call&) { return nn::mish(x); }
Tensor swish(const Tensor& x, Call& call) { return swish_of(x, call.real("alpha", 1.0F)); }
Tensor quick_gelu(const Tensor& x, Call& call) { return swish_of(x, call.real("alpha", 1.702F)); }

Tensor shrink(const Tensor& x, Call& call) {
  const double bound = call.real("lambd", 0.5F);
  const double bias = call.real("bias", 0.0F);
  return where(x < -bound, x + bias, where(x > bound, x - bias, 0));
}

Tensor gelu(const Tensor& x, Call& call) {
  return nn::gelu(x, call.choice("approximate", {"none", "tanh"}));
}

Tensor bias_of(const Tensor& x, Call& call) {
  return widen(with_shape(call.tensor(1), {x.extent(-1)}, "the bias"));
}

Tensor bias_gelu(const Tensor& x, Call& call) { return nn::gelu(x + bias_of(x, call)); }
Tensor fast_gelu(const Tensor& x, Call& call) {
  return nn::gelu(call.has_input(1) ? x + bias_of(x, call) : x, "tanh");
}

template <Tensor (*gate)(const Tensor& x, Call& call)>
Tensor gated(const Tensor& x, Call& call) {
  return gate(x, call) * widen(with_shape(call.tensor(1), x.shape(), "the second input"));
}

const Family family{
    {"Celu", rounded_once<celu>},
    {"Clip", clipped},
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
};

}  // namespace

Tensor leaky_relu_of(const Tensor& x, const Tensor& slope) { return where(x < 0, x * slope, x); }

Tensor thresholded_relu_of(const Tensor& x, double threshold) { return where(x > threshold, x, 0); }

Tensor hard_sigmoid_of(const Tensor& x, double alpha, double beta) {
  return minimum(maximum((x * alpha) + beta, 0), 1);
}

Tensor swish_of(const Tensor& x, double alpha) {
  return x * nn::sigmoid(alpha == 1 ? x : x * alpha);
}

Activation activation_named(std::string_view name, const ActivationParameter& parameter) {
  using X = const Tensor&;
  struct Kind {
    std::string_view name;
    std::vector<double> usual;
    Tensor (*formula)(X, double, double);
  };
  static const std::vector<Kind> kinds = {
      {"relu", {}, [](X x, double, double) { return nn::relu(x); }},
      {"sigmoid", {}, [](X x, double, double) { return nn::sigmoid(x); }},
      {"tanh", {}, [](X x, double, double) { return tanh(x); }},
      {"softsign", {}, [](X x, double, double) { return nn::softsign(x); }},
      {"softplus", {}, [](X x, double, double) { return nn::log_one_plus_exp(x); }},
      {"elu", {1}, [](X x, double a, double) { return nn::elu(x, a); }},
      {"leakyrelu",
       {0.01},
       [](X x, double a, double) { return leaky_relu_of(x, astype(a, x.dtype())); }},
      {"thresholdedrelu", {1}, [](X x, double a, double) { return thresholded_relu_of(x, a); }},
      {"hardsigmoid", {0.2, 0.5}, hard_sigmoid_of},
      {"affine", {1, 0}, [](X x, double a, double b) { return (x * a) + b; }},
      {"scaledtanh", {1, 1}, [](X x, double a, double b) { return tanh(x * b) * a; }},
      {"selu", {1.6732632, 1.050701}, [](X x, double a, double b) { return nn::elu(x, a) * b; }},
      {"clip",
       {-INFINITY, INFINITY},
       [](X x, double a, double b) { return minimum(maximum(x, a), b); }},
  };
  std::string lower(name);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto kind = std::ranges::find(kinds, lower, &Kind::name);
  expect(kind != kinds.end(), "the activation '{}' is not known", name);
  std::array<double, 2> given{};
  for (std::size_t i = 0; i < kind->usual.size(); ++i) given.at(i) = parameter(i, kind->usual[i]);
  return [given, formula = kind->formula](X x) { return formula(x, given[0], given[1]); };
}

}  // namespace turnout::onnx
