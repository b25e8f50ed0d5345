// Dense layers, and the layers that ONNX Runtime fuses with their activation.
#include <array>
#include <cmath>

#include "formats/onnx/networks/activations.h"

namespace turnout::onnx {
namespace {

Value matmul(GraphBuilder& builder, Call& call) {
  return builder.matmul(call.input(0), call.input(1));
}

/// Unless the factor is 1, it is in the compute type, which does not round that factor.
Term scaled(const Term& x, double factor) {
  if (!is_float(x.dtype()) && factor != std::trunc(factor)) {
    fail(ErrorCode::unsupported, "integers cannot be scaled by {}", factor);
  }
  return factor == 1 ? x : x.widened() * factor;
}

/// Perhaps in the compute type.
Term general_product(GraphBuilder& builder, Call& call) {
  const auto operand = [&](std::size_t index, std::string_view transposed, bool any_rank) {
    const Term x = input_term(builder, call, index);
    expect(any_rank || x.rank() == 2, "expected a matrix, found {}", to_string(x.shape()));
    return call.flag(transposed) && x.rank() >= 2 ? x.transposed() : x;
  };
  const Term a = operand(0, "transA", call.opset() >= 29);
  const Term product = scaled(a.matmul(operand(1, "transB", false)), call.real("alpha", 1.0F));
  const double beta = call.real("beta", 1.0F);
  if (!call.has_input(2)) return product;
  const Term addend = input_term(builder, call, 2);
  if (beta == 0) return product;  // as in BLAS, a NaN in the addend then has no effect
  const Term term = scaled(addend, beta).broadcast_to(product.shape());
  return term.dtype() == product.dtype() ? product + term : product.widened() + term.widened();
}

/// In the type of the first input.
Term rounded(const Term& y, Call& call) {
  const DType dtype = y.builder().dtype(call.input(0));
  return is_half(dtype) ? y.cast(dtype) : y;
}

Value gemm(GraphBuilder& builder, Call& call) {
  return rounded(general_product(builder, call), call);
}

Value fused_matmul(GraphBuilder& builder, Call& call) {
  const auto operand = [&](std::size_t index, std::string_view side) {
    const bool moves_batch = call.flag(fmt::format("transBatch{}", side));
    const bool is_transposed = call.flag(fmt::format("trans{}", side));
    Term x = input_term(builder, call, index);
    if (moves_batch) x = x.move_axis(0, -2);
    return is_transposed && x.rank() >= 2 ? x.transposed() : x;
  };
  const Term a = operand(0, "A");
  return rounded(scaled(a.matmul(operand(1, "B")), call.real("alpha", 1.0F)), call);
}

/// By the attribute `activation`, with the first of `parameters` that it takes.
Term activated(const Term& x, Call& call, const std::vector<double>& parameters) {
  const std::string_view name = read_choice(
      call, "activation", {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"});
  const auto parameter = [&](std::size_t index) {
    expect(index < parameters.size(), "{} lacks its parameter {}", name, index);
    return parameters[index];
  };
  if (name == "Relu") return x.at_least(0);
  if (name == "Sigmoid") return x.map(Op::sigmoid);
  if (name == "Tanh") return x.map(Op::tanh);
  if (name == "LeakyRelu") return leaky_relu_of(x, x.like(parameter(0)));
  if (name == "HardSigmoid") return hard_sigmoid_of(x, parameter(0), parameter(1));
  return name == "Clip" ? x.at_least(parameter(0)).at_most(parameter(1)) : x;
}

Value fused_gemm(GraphBuilder& builder, Call& call) {
  std::vector<double> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"}) {
    if (!call.has(name)) break;
    parameters.push_back(call.real(name));
  }
  return rounded(activated(general_product(builder, call).widened(), call, parameters), call);
}

Value fused_conv(GraphBuilder& builder, Call& call) {
  Term y(builder, find_converter("", "Conv")(builder, call));
  if (const auto addend = optional_term(builder, call, 3)) y = y + addend->checked(y.shape(), "Z");
  const std::vector<double> parameters =
      call.has("activation_params") ? call.reals("activation_params") : std::vector<double>{};
  return rounded(activated(y.widened(), call, parameters), call);
}

Value grouped_matmul(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0).of_rank(2, "the input");
  Term weights = input_term(builder, call, 1).of_rank(3, "the weights");
  if (call.flag("transB")) weights = weights.transposed();
  const Size groups = weights.extent(0);
  weights = weights.checked({groups, x.extent(1), weights.extent(2)}, "the weights");
  Term chosen = input_term(builder, call, 2).of_rank(2, "group_indices").cast(DType::i64);
  chosen = chosen.checked({x.extent(0), chosen.extent(1)}, "group_indices");

  const auto from_chosen_weights = [&] {
    const Term products = weights.rows(chosen).widened() * x.widened().unsqueeze(1).unsqueeze(3);
    return products.reduce_away(Op::add, {2});
  };
  const auto from_all_weights = [&] {
    const Term rows = Term::iota(builder, x.extent(0), 1);
    return x.like(
        builder.gather((call.has_input(3) ? x.widened() : x).matmul(weights), {chosen, rows}, 0));
  };
  // Whichever reads fewer weights.
  const bool are_few = typical_value(chosen.count()) <= typical_value(groups);
  const Term y = are_few ? from_chosen_weights() : from_all_weights();
  const std::optional<Term> bias = optional_term(builder, call, 3);
  return rounded(
      bias ? y + bias->checked({groups, weights.extent(2)}, "the bias").rows(chosen).widened() : y,
      call);
}

constexpr auto operators = std::to_array<Operator>({
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_matmul},
    {"MatMul", matmul},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
});

}  // namespace

std::span<const Operator> layer_operators() { return operators; }

}  // namespace turnout::onnx
