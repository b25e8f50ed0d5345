// Elementwise arithmetic, comparisons and logic.
#include <algorithm>
#include <cmath>
#include <string_view>

#include "formats/onnx/operators.h"
#include "ir/constants.h"

namespace turnout::onnx {
namespace {

template <Op op>
Value unary(GraphBuilder& builder, Call& call) {
  return builder.apply(op, {call.input(0)});
}

template <Op op>
Value binary(GraphBuilder& builder, Call& call) {
  return builder.apply(op, {call.input(0), call.input(1)});
}

template <Op op>
Value swapped(GraphBuilder& builder, Call& call) {
  return builder.apply(op, {call.input(1), call.input(0)});
}

template <Op op>
Value variadic(GraphBuilder& builder, Call& call) {
  const Values inputs = call.all_inputs();
  Value result = inputs[0];
  for (std::size_t i = 1; i < inputs.size(); ++i) result = builder.apply(op, {result, inputs[i]});
  return result;
}

Tensor wide_sum(Call& call) {
  const Tensors inputs = call.tensors();
  Tensor total = widen(inputs[0]);
  for (const Tensor& input : std::span(inputs).subspan(1))
    total = elementwise(Op::add, {total, widen(input)});
  return total;
}

Tensor total(Call& call) { return astype(wide_sum(call), call.tensor(0).dtype()); }

Tensor average(Call& call) {
  return astype(quotient(wide_sum(call), call.input_count()), call.tensor(0).dtype());
}

template <Tensor (*function)(const Tensor&)>
Tensor of_input(Call& call) {
  return function(call.tensor(0));
}

Tensor inverse(const Tensor& x) { return quotient(1, x); }

/// Whether no element can be negative. Sizes then stay sizes, which a remainder's fix-up would
/// hide.
bool is_natural(Value x) {
  const Graph& graph = lazy::Building::innermost()->builder().graph();
  const std::optional<Shape> known = known_sizes(graph, x);
  return known && std::ranges::all_of(*known, [](const Size& s) { return s.bounds().low >= 0; });
}

Tensor mod(Call& call) {
  const Tensor a = call.tensor(0);
  expect(!is_float(a.dtype()) || call.flag("fmod") || call.opset() >= 28, "floats need fmod = 1");
  const bool is_plain = call.flag("fmod") || is_unsigned(a.dtype()) ||
                        (is_natural(call.input(0)) && is_natural(call.input(1)));
  return is_plain ? elementwise(Op::remainder, {a, call.tensor(1)}) : remainder(a, call.tensor(1));
}

Tensor bit_cast(Call& call) {
  Tensor x = call.tensor(0);
  const DType to = to_dtype(call.integer("to"));
  expect(byte_width(x.dtype()) == byte_width(to), "{} and {} differ in width", x.dtype(), to);
  if (x.dtype() == to) return x;
  const auto as_number = [](DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; };
  return astype(bitcast(astype(x, as_number(x.dtype())), as_number(to)), to);
}

Value bit_shift(GraphBuilder& builder, Call& call) {
  const std::string_view direction = call.text("direction", "");
  if (direction != "LEFT" && direction != "RIGHT") {
    fail(ErrorCode::invalid_graph, "direction is '{}', not LEFT or RIGHT", direction);
  }
  return builder.apply(direction == "LEFT" ? Op::shift_left : Op::shift_right,
                       {call.input(0), call.input(1)});
}

/// By repeated squaring, since floating point would lose the low bits.
Tensor integer_power(Tensor base, Tensor exponent) {
  constexpr int64_t overflowing = 64;  // this power of 2 fits no integer type
  const std::optional<Array> fixed = lazy::known_array(exponent);
  if (fixed && fixed->size() == 1 && fixed->integer(0) >= 0)
    return broadcast_arrays({pow(base, fixed->integer(0)), exponent})[0];
  exponent = astype(exponent, DType::i64);
  base = where(exponent < 0, inverse(base), base);
  // Only the powers of -1, 0 and 1 go on fitting, and for those the parity is enough.
  const Tensor rest =
      minimum(abs(maximum(exponent, -overflowing * 2)), (exponent & 1) + overflowing);
  Tensor result = astype(1, base.dtype());
  for (int64_t bit = 1; bit <= overflowing; bit *= 2) {
    result = result * where((rest & bit) == 0, 1, base);
    base = base * base;
  }
  return result;
}

/// Whether it is one constant that an f32 holds exactly.
bool is_small(const Tensor& exponent) {
  const std::optional<Array> fixed = lazy::known_array(exponent);
  return fixed && fixed->size() == 1 && std::abs(fixed->real(0)) <= 0x1p24;
}

Tensor power(Call& call) {
  const Tensor base = call.tensor(0);
  const Tensor y = call.tensor(1);
  const DType dtype = base.dtype();
  if (is_integer(dtype) && is_integer(y.dtype())) return integer_power(base, y);
  DType common = dtype == y.dtype() ? dtype : compute_type(dtype);
  if (is_integer(dtype) || y.dtype() == DType::f64) common = DType::f64;
  const Tensor x = astype(base, common);
  if (is_integer(y.dtype()) && byte_width(y.dtype()) >= 4 && !is_small(y)) {
    // As a float, a large exponent would turn even.
    const Tensor magnitude = pow(abs(x), astype(y, common));
    return narrowed(where((y & 1) == 0, magnitude, copysign(magnitude, x)), dtype);
  }
  const Tensor rough = pow(x, astype(y, common));
  if (!is_integer(dtype) || byte_width(dtype) < 8) return narrowed(rough, dtype);
  // An f64 lacks the low bits of a whole power, but tells whether the integers have overflowed.
  const Tensor is_whole = (y == floor(y)) & (y >= 0) & isfinite(rough);
  const Tensor exact = integer_power(base, astype(y, DType::i64));
  const Tensor agrees = abs(astype(exact, common) - rough) <= abs(rough) * 1e-9;
  return where(is_whole & agrees, exact, astype(rough, dtype));
}

Value logical_xor(GraphBuilder& builder, Call& call) {
  expect(builder.dtype(call.input(0)) == DType::boolean, "expected boolean inputs, found {}",
         builder.dtype(call.input(0)));
  return builder.apply(Op::logical_not, {binary<Op::equal>(builder, call)});
}

Value infinity_test(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  expect(is_float(builder.dtype(x)), "expected floats, found {}", builder.dtype(x));
  const bool positive = call.flag("detect_positive", true);
  const bool negative = call.flag("detect_negative", true);
  if (positive && negative) return builder.apply(Op::equal, builder.apply(Op::abs, {x}), INFINITY);
  if (positive || negative) return builder.apply(Op::equal, x, positive ? INFINITY : -INFINITY);
  return builder.broadcast_to(builder.scalar(DType::boolean, 0), builder.shape(x));
}

Value where(GraphBuilder& builder, Call& call) {
  return builder.apply(Op::select, {call.input(0), call.input(1), call.input(2)});
}

const Family family{
    {"Abs", unary<Op::abs>},
    {"Acos", unary<Op::acos>},
    {"Acosh", unary<Op::acosh>},
    {"Add", binary<Op::add>},
    {"And", binary<Op::logical_and>},
    {"Asin", unary<Op::asin>},
    {"Asinh", unary<Op::asinh>},
    {"Atan", unary<Op::atan>},
    {"Atanh", unary<Op::atanh>},
    {"BitCast", bit_cast},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<Op::bitwise_and>},
    {"BitwiseNot", unary<Op::bitwise_not>},
    {"BitwiseOr", binary<Op::bitwise_or>},
    {"BitwiseXor", binary<Op::bitwise_xor>},
    {"Ceil", unary<Op::ceil>},
    {"Cos", unary<Op::cos>},
    {"Cosh", unary<Op::cosh>},
    {"Div", binary<Op::divide>},
    {"Equal", binary<Op::equal>},
    {"Erf", unary<Op::erf>},
    {"Exp", unary<Op::exp>},
    {"Expm1", unary<Op::expm1>},
    {"Floor", unary<Op::floor>},
    {"Greater", swapped<Op::less>},
    {"GreaterOrEqual", swapped<Op::less_equal>},
    {"IsInf", infinity_test},
    {"IsNaN", of_input<isnan>},
    {"Less", binary<Op::less>},
    {"LessOrEqual", binary<Op::less_equal>},
    {"Log1p", unary<Op::log1p>},
    {"Max", variadic<Op::maximum>},
    {"Mean", average},
    {"Min", variadic<Op::minimum>},
    {"Mod", mod},
    {"Mul", binary<Op::multiply>},
    {"Neg", unary<Op::negative>},
    {"Not", unary<Op::logical_not>},
    {"Or", binary<Op::logical_or>},
    {"Pow", power},
    {"Reciprocal", of_input<inverse>},
    {"Round", unary<Op::round>},
    {"Sigmoid", unary<Op::sigmoid>},
    {"Sign", of_input<sign>},
    {"Sin", unary<Op::sin>},
    {"Sinh", unary<Op::sinh>},
    {"Sqrt", unary<Op::sqrt>},
    {"Sub", binary<Op::subtract>},
    {"Sum", total},
    {"Tan", unary<Op::tan>},
    {"Tanh", unary<Op::tanh>},
    {"Where", where},
    {"Xor", logical_xor},
};

}  // namespace

}  // namespace turnout::onnx
