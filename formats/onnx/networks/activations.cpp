// Activation functions that take several scalar operations.
#include <array>
#include <cmath>
#include <numbers>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Value relu(GraphBuilder& builder, Call& call) {
  return builder.apply(Op::maximum, call.input(0), 0);
}

Value scale_negatives(GraphBuilder& builder, Value x, Value slope) {
  return builder.apply(Op::select,
                       {builder.apply(Op::less, x, 0), builder.apply(Op::multiply, {x, slope}), x});
}

Value leaky_relu(GraphBuilder& builder, Call& call) {
  const Value x = widen(builder, call.input(0));
  const Value slope = builder.scalar(builder.dtype(x), call.real("alpha", 0.01F));
  return builder.cast(scale_negatives(builder, x, slope), builder.dtype(call.input(0)));
}

Value parametric_relu(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  return scale_negatives(builder, x, builder.broadcast_to(call.input(1), builder.shape(x)));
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

/// `alpha * x + beta`, held between 0 and 1.
Value ramp(GraphBuilder& builder, Value x, double alpha, double beta) {
  const Value line = builder.apply(Op::add, builder.apply(Op::multiply, x, alpha), beta);
  return builder.apply(Op::minimum, builder.apply(Op::maximum, line, 0), 1);
}

Value hard_sigmoid(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  return builder.cast(
      ramp(builder, widen(builder, x), call.real("alpha", 0.2F), call.real("beta", 0.5F)),
      builder.dtype(x));
}

Value hard_swish(GraphBuilder& builder, Call& call) {
  const Value x = widen(builder, call.input(0));
  return builder.cast(builder.apply(Op::multiply, {x, ramp(builder, x, 1.0 / 6, 0.5)}),
                      builder.dtype(call.input(0)));
}

Value gelu(GraphBuilder& builder, Call& call) {
  const std::string_view form = call.text("approximate", "none");
  if (form == "none") return builder.apply(Op::gelu, {call.input(0)});
  expect(form == "tanh", "approximate is '{}', expected 'none' or 'tanh'", form);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel where u is negative.
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  const Value x = widen(builder, call.input(0));
  const Value square = builder.apply(Op::multiply, {x, x});
  const Value factor =
      builder.apply(Op::add, builder.apply(Op::multiply, square, 0.044715 * slope), slope);
  const Value gate = builder.apply(Op::sigmoid, {builder.apply(Op::multiply, {x, factor})});
  return builder.cast(builder.apply(Op::multiply, {x, gate}), builder.dtype(call.input(0)));
}

constexpr auto operators = std::to_array<Operator>({
    {"Clip", clip},
    {"Gelu", gelu},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", hard_swish},
    {"LeakyRelu", leaky_relu},
    {"PRelu", parametric_relu},
    {"Relu", relu},
});

}  // namespace

std::span<const Operator> activation_operators() { return operators; }

}  // namespace turnout::onnx
