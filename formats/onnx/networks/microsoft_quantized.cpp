// What ONNX Runtime's quantizer writes for operators that have no integer form in ONNX. Each
// dequantizes its operands, computes in f32, and quantizes the result.
#include "formats/onnx/arrays/pooling.h"
#include "formats/onnx/networks/activations.h"
#include "formats/onnx/networks/quantization.h"

namespace turnout::onnx {
namespace {

/// The scale at `index` and the zero point after it.
Quantization read_scalars(Call& call, std::size_t index) {
  const std::optional<Tensor> zero = call.optional(index + 1);
  return {reshape(call.tensor(index), {}), zero ? std::optional(reshape(*zero, {})) : std::nullopt};
}

/// The codes at `index`, which their scale and zero point follow.
Tensor operand(Call& call, std::size_t index) {
  const Tensor codes = call.tensor(index);
  if (codes.dtype() != DType::i8 && codes.dtype() != DType::u8)
    fail(ErrorCode::unsupported, "expected i8 or u8, found {}", codes.dtype());
  return dequantized(codes, {codes.dtype()}, read_scalars(call, index + 1), DType::f32);
}

/// `y` by the scale at input `scale`, in the type of input `like`.
Tensor result(const Tensor& y, Call& call, std::size_t scale, std::size_t like = 0) {
  const Quantization to = read_scalars(call, scale);
  return nearest_code(y / to.scale, to.zero, {call.tensor(like).dtype()});
}

template <Tensor (*formula)(const Tensor& x, Call& call)>
Tensor unary(Call& call) {
  return result(formula(operand(call, 0), call), call, 3);
}

template <Op op>
Tensor binary(Call& call) {
  const Tensor a = operand(call, 0);
  return result(promoted_elementwise(op, {a, operand(call, 3)}), call, 6);
}

Tensor sigmoid(const Tensor& x, Call&) { return nn::sigmoid(x); }

Tensor leaky_relu(const Tensor& x, Call& call) {
  return leaky_relu_of(x, astype(call.real("alpha", 0.01F), x.dtype()));
}

Tensor softmax(const Tensor& x, Call& call) {
  const int64_t axis = normalize_axis(call.integer("axis", -1), x.ndim());
  const int64_t end = call.integer("opset") < 13 ? x.ndim() : axis + 1;
  return nn::softmax_over(x, axis_range(axis, end));
}

Tensor average_pool(const Tensor& x, Call& call) {
  if (!call.flag("channels_last")) return window_means(x, call);
  return moveaxis(window_means(moveaxis(x, -1, 1), call), 1, -1);
}

Tensor global_average_pool(const Tensor& x, Call& call) {
  expect(x.ndim() >= 3, "the input needs rank 3 or more, found {}", x.shape());
  return mean(x, call.flag("channels_last") ? axis_range(1, x.ndim() - 1) : axis_range(2, x.ndim()),
              true);
}

Tensor concat(Call& call) {
  Tensors parts = {operand(call, 2)};
  for (std::size_t i = 5; i < call.input_count(); i += 3) parts.push_back(operand(call, i));
  return result(concat(parts, call.integer("axis")), call, 0, 2);
}

Tensor where(Call& call) {
  const Tensor then = operand(call, 1);
  const Tensor otherwise = operand(call, 4);
  return result(where(call.tensor(0), then, otherwise), call, 7, 1);
}

const Family family{
    {"com.microsoft.QLinearAdd", binary<Op::add>},
    {"com.microsoft.QLinearAveragePool", unary<average_pool>},
    {"com.microsoft.QLinearConcat", concat},
    {"com.microsoft.QLinearGlobalAveragePool", unary<global_average_pool>},
    {"com.microsoft.QLinearLeakyRelu", unary<leaky_relu>},
    {"com.microsoft.QLinearMul", binary<Op::multiply>},
    {"com.microsoft.QLinearSigmoid", unary<sigmoid>},
    {"com.microsoft.QLinearSoftmax", unary<softmax>},
    {"com.microsoft.QLinearWhere", where},
};

}  // namespace

}  // namespace turnout::onnx
