// What ONNX Runtime's quantizer writes for operators that have no integer form in ONNX. Each
// dequantizes its operands, computes in f32, and quantizes the result.
#include <array>

#include "formats/onnx/arrays/pooling.h"
#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/quantization.h"

namespace turnout::onnx {
namespace {

/// The scale at `index` and the zero point after it.
Quantization read_scalars(GraphBuilder& builder, Call& call, std::size_t index) {
  const std::optional<Term> zero = optional_term(builder, call, index + 1);
  return {input_term(builder, call, index).reshape({}),
          zero ? std::optional(zero->reshape({})) : std::nullopt};
}

/// The codes at `index`, which their scale and zero point follow.
Term operand(GraphBuilder& builder, Call& call, std::size_t index) {
  const Term codes = input_term(builder, call, index);
  if (codes.dtype() != DType::i8 && codes.dtype() != DType::u8)
    fail(ErrorCode::unsupported, "expected i8 or u8, found {}", codes.dtype());
  return dequantized(codes, {codes.dtype()}, read_scalars(builder, call, index + 1), DType::f32);
}

/// `y` by the scale at input `scale`, in the type of input `like`.
Term result(const Term& y, Call& call, std::size_t scale, std::size_t like = 0) {
  const Quantization to = read_scalars(y.builder(), call, scale);
  return nearest_code(y / to.scale, to.zero, {y.like(call.input(like)).dtype()});
}

template <Term (*formula)(const Term& x, Call& call)>
Value unary(GraphBuilder& builder, Call& call) {
  return result(formula(operand(builder, call, 0), call), call, 3);
}

template <Op op>
Value binary(GraphBuilder& builder, Call& call) {
  const Term a = operand(builder, call, 0);
  return result(a.map(op, operand(builder, call, 3)), call, 6);
}

Term sigmoid(const Term& x, Call&) { return x.map(Op::sigmoid); }

Term leaky_relu(const Term& x, Call& call) {
  return leaky_relu_of(x, x.like(call.real("alpha", 0.01F)));
}

Term softmax(const Term& x, Call& call) {
  const int64_t axis = normalize_axis(call.integer("axis", -1), x.rank());
  const int64_t end = call.integer("opset") < 13 ? x.rank() : axis + 1;
  return x.like(x.builder().softmax(x, axis_range(axis, end)));
}

Term average_pool(const Term& x, Call& call) {
  if (!call.flag("channels_last")) return window_means(x, call);
  return window_means(x.move_axis(-1, 1), call).move_axis(1, -1);
}

Term global_average_pool(const Term& x, Call& call) {
  expect(x.rank() >= 3, "the input needs rank 3 or more, found {}", to_string(x.shape()));
  return x.mean(call.flag("channels_last") ? axis_range(1, x.rank() - 1) : axis_range(2, x.rank()));
}

Value concat(GraphBuilder& builder, Call& call) {
  Values parts = {operand(builder, call, 2)};
  for (std::size_t i = 5; i < call.input_count(); i += 3)
    parts.push_back(operand(builder, call, i));
  return result({builder, builder.concat(parts, call.integer("axis"))}, call, 0, 2);
}

Value where(GraphBuilder& builder, Call& call) {
  const Term then = operand(builder, call, 1);
  const Term otherwise = operand(builder, call, 4);
  return result(choose(input_term(builder, call, 0), then, otherwise), call, 7, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"com.microsoft.QLinearAdd", binary<Op::add>},
    {"com.microsoft.QLinearAveragePool", unary<average_pool>},
    {"com.microsoft.QLinearConcat", concat},
    {"com.microsoft.QLinearGlobalAveragePool", unary<global_average_pool>},
    {"com.microsoft.QLinearLeakyRelu", unary<leaky_relu>},
    {"com.microsoft.QLinearMul", binary<Op::multiply>},
    {"com.microsoft.QLinearSigmoid", unary<sigmoid>},
    {"com.microsoft.QLinearSoftmax", unary<softmax>},
    {"com.microsoft.QLinearWhere", where},
});

}  // namespace

std::span<const Operator> microsoft_quantized_operators() { return operators; }

}  // namespace turnout::onnx
