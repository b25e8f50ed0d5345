// ONNX Runtime's mixture of experts. The products read the chosen experts where they lie.
#include "formats/onnx/networks/activations.h"
#include "turnout/order.h"

namespace turnout::onnx {
namespace {

Tensor swiglu(Call& call, Tensor gate, Tensor linear) {
  const double limit = call.real("swiglu_limit", INFINITY);
  const bool is_late = call.flag("swiglu_limit_after_activation");
  if (!is_late) gate = minimum(gate, limit);
  gate = swish_of(gate, call.real("activation_alpha", 1.0F));
  linear = clip(linear, -limit, limit) + call.real("activation_beta", 0.0F);
  return (is_late ? minimum(gate, limit) : gate) * linear;
}

/// `third` is the result of the third layer, if there is one.
Tensor activated(Call& call, const Tensor& x, const std::optional<Tensor>& third) {
  const std::string_view kind = call.choice(
      "activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  const int64_t fusion = call.integer("swiglu_fusion", 0);
  if (kind != "swiglu") {
    for (const char* name :
         {"swiglu_limit", "swiglu_limit_after_activation", "activation_alpha", "activation_beta"})
      call.ignore(name);
  }
  if (kind.ends_with("glu")) {
    expect(third ? fusion == 0 : fusion == 1 || fusion == 2,
           "{} needs a swiglu_fusion of 1 or 2, or else 0 and a third layer", kind);
    const auto half = [&](int64_t which) {
      if (third) return which == 0 ? x : *third;
      return fusion == 1 ? picked(unflatten(x, -1, {x.extent(-1) / 2, 2}), -1, which)
                         : picked(unflatten(x, -1, {2, x.extent(-1) / 2}), -2, which);
    };
    return kind == "swiglu" ? swiglu(call, half(0), half(1)) : nn::gelu(half(0), "tanh") * half(1);
  }
  Tensor y = x;
  if (kind == "gelu") y = nn::gelu(x, "tanh");
  if (kind == "silu") y = nn::silu(x);
  if (kind.starts_with("relu")) y = nn::relu(x);
  if (kind == "relu2") y = y * y;
  return third ? y * *third : y;
}

Tensor mixture_of_experts(Call& call) {
  if (call.flag("use_sparse_mixer"))
    fail(ErrorCode::unsupported, "use_sparse_mixer is not supported");
  const Tensor given = call.tensor_of_least_rank(0, 2);
  const Tensor x = merge_axes(given, 0, given.ndim() - 1);
  const Size experts = call.tensor(2, 3).extent(0);
  const Tensor votes = with_shape(call.tensor(1), {x.extent(0), experts}, "router_probs");
  auto [shares, chosen] = topk(nn::softmax(widen(votes)), call.integer("k", 1));
  if (call.flag("normalize_routing_weights")) shares = shares / reduce(Op::add, shares, {1}, true);

  // From here on the axes are tokens, their experts, one row, and features.
  const auto layer = [&](const Tensor& y, std::size_t index) {
    const Tensor weights = call.tensor(index, 3);
    call.require(weights.extent(0) - experts, "the layers have {} and {} experts",
                 {experts, weights.extent(0)});
    Tensor product = matmul(y, matrix_transpose(take(weights, chosen)));
    const std::optional<Tensor> bias = call.optional(index + 1);
    if (!bias) return product;
    return product +
           expand_dims(take(with_shape(*bias, {experts, weights.extent(1)}, "a bias"), chosen), 2);
  };
  const Tensor rows = expand_dims(expand_dims(widen(x), 1), 1);
  const Tensor first = layer(rows, 2);
  const Tensor answers = layer(
      activated(call, first, call.has_input(6) ? std::optional(layer(rows, 6)) : std::nullopt), 4);
  const Tensor mixed = reduce(Op::add, picked(answers, 2, 0) * expand_dims(shares, 2), {1}, false);
  return astype(reshape(with_shape(mixed, x.shape(), "the result"), given.shape()), given.dtype());
}

const Family family{{"com.microsoft.MoE", mixture_of_experts}};

}  // namespace

}  // namespace turnout::onnx
