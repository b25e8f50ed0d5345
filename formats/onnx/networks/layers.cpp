// Dense layers, and the layers that ONNX Runtime fuses with their activation.
#include <cmath>

#include "formats/onnx/arrays/windows.h"
#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/block_weights.h"

namespace turnout::onnx {
namespace {

Value product(GraphBuilder& builder, Call& call) {
  return builder.matmul(call.input(0), lazy::graph_value(stored_weights(call.tensor(1))));
}

/// Unless the factor is 1, it is in the compute type, which does not round that factor.
Tensor scaled(const Tensor& x, double factor) {
  if (!is_float(x.dtype()) && factor != std::trunc(factor)) {
    fail(ErrorCode::unsupported, "integers cannot be scaled by {}", factor);
  }
  return factor == 1 ? x : widen(x) * astype(factor, compute_type(x.dtype()));
}

/// Perhaps in the compute type.
Tensor general_product(Call& call) {
  const auto operand = [&](std::size_t index, std::string_view transposed, bool any_rank) {
    const Tensor x = call.tensor(index);
    expect(any_rank || x.ndim() == 2, "expected a matrix, found {}", x.shape());
    return call.flag(transposed) && x.ndim() >= 2 ? matrix_transpose(x) : x;
  };
  const Tensor a = operand(0, "transA", call.opset() >= 29);
  Tensor product =
      scaled(matmul(a, stored_weights(operand(1, "transB", false))), call.real("alpha", 1.0F));
  const double beta = call.real("beta", 1.0F);
  if (!call.has_input(2)) return product;
  const Tensor addend = call.tensor(2);
  if (beta == 0) return product;  // as in BLAS, a NaN in the addend then has no effect
  const Tensor term = broadcast_to(scaled(addend, beta), product.shape());
  return term.dtype() == product.dtype() ? product + term : widen(product) + widen(term);
}

/// In the type of the first input.
Tensor rounded(const Tensor& y, Call& call) {
  const DType dtype = call.tensor(0).dtype();
  return is_half(dtype) ? astype(y, dtype) : y;
}

Tensor gemm(Call& call) { return rounded(general_product(call), call); }

Tensor fused_matmul(Call& call) {
  const auto operand = [&](std::size_t index, std::string_view side) {
    const bool moves_batch = call.flag(fmt::format("transBatch{}", side));
    const bool is_transposed = call.flag(fmt::format("trans{}", side));
    Tensor x = call.tensor(index);
    if (moves_batch) x = moveaxis(x, 0, -2);
    return is_transposed && x.ndim() >= 2 ? matrix_transpose(x) : x;
  };
  const Tensor a = operand(0, "A");
  return rounded(scaled(matmul(a, stored_weights(operand(1, "B"))), call.real("alpha", 1.0F)),
                 call);
}

/// By the attribute `activation`, with the first of `parameters` that it takes.
Tensor activated(const Tensor& x, Call& call, const std::vector<double>& parameters) {
  const std::string_view name =
      call.choice("activation", {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip",
                                 "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"});
  const auto parameter = [&](std::size_t index, double /*usual*/) {
    expect(index < parameters.size(), "{} lacks its parameter {}", name, index);
    return parameters[index];
  };
  return name.empty() ? x : activation_named(name, parameter)(x);
}

Tensor fused_gemm(Call& call) {
  std::vector<double> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (call.has(name)) parameters.push_back(call.real(name));
  }
  return rounded(activated(widen(general_product(call)), call, parameters), call);
}

Tensor fused_conv(Call& call) {
  Tensor y = conv(call);
  if (const auto addend = call.optional(3)) y = y + with_shape(*addend, y.shape(), "Z");
  const std::vector<double> parameters =
      call.has("activation_params") ? call.reals("activation_params") : std::vector<double>{};
  return rounded(activated(widen(y), call, parameters), call);
}

Tensor grouped_matmul(Call& call) {
  const Tensor x = call.tensor(0, 2);
  Tensor weights = call.tensor(1, 3);
  if (call.flag("transB")) weights = matrix_transpose(weights);
  const Size groups = weights.extent(0);
  weights = with_shape(weights, {groups, x.extent(1), weights.extent(2)}, "the weights");
  Tensor chosen = astype(call.tensor(2, 2), DType::i64);
  chosen = with_shape(chosen, {x.extent(0), chosen.extent(1)}, "group_indices");

  const auto from_chosen_weights = [&] {
    const Tensor products = widen(take(weights, chosen)) * expand_dims(expand_dims(widen(x), 1), 3);
    return reduce(Op::add, products, {2});
  };
  const auto from_all_weights = [&] {
    const Tensor rows = count_to(x.extent(0), 1);
    return gather_at(matmul(call.has_input(3) ? widen(x) : x, weights), {chosen, rows}, 0);
  };
  // Whichever reads fewer weights.
  const bool are_few = typical_value(chosen.size()) <= typical_value(groups);
  const Tensor y = are_few ? from_chosen_weights() : from_all_weights();
  const std::optional<Tensor> bias = call.optional(3);
  return rounded(
      bias ? y + widen(take(with_shape(*bias, {groups, weights.extent(2)}, "the bias"), chosen))
           : y,
      call);
}

const Family family{
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_matmul},
    {"MatMul", product},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
};

}  // namespace

}  // namespace turnout::onnx
