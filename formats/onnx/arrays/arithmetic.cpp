// Elementwise arithmetic, comparisons and logic.
#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "formats/onnx/term.h"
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

Term wide_sum(GraphBuilder& builder, Call& call) {
  const Values inputs = call.all_inputs();
  Term total = Term(builder, inputs[0]).widened();
  for (const Value input : std::span(inputs).subspan(1)) total = total + widen(builder, input);
  return total;
}

Value sum(GraphBuilder& builder, Call& call) {
  return wide_sum(builder, call).cast(builder.dtype(call.input(0)));
}

Value mean(GraphBuilder& builder, Call& call) {
  return (wide_sum(builder, call) / call.input_count()).cast(builder.dtype(call.input(0)));
}

Value reciprocal(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  return builder.apply(Op::divide, {builder.scalar(builder.dtype(x), 1), x});
}

Value sign(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const DType dtype = builder.dtype(x);
  // Zero and NaN stay as they are.
  const Value positive = builder.apply(Op::less, {builder.scalar(dtype, 0), x});
  const Value rest =
      builder.apply(Op::select, {builder.apply(Op::less, x, 0), builder.scalar(dtype, -1), x});
  return builder.apply(Op::select, {positive, builder.scalar(dtype, 1), rest});
}

bool is_natural(const GraphBuilder& builder, Value x) {
  if (is_unsigned(builder.dtype(x))) return true;
  const std::optional<Shape> known = known_sizes(builder.graph(), x);
  return known && std::ranges::all_of(*known, [](const Size& s) { return s.bounds().low >= 0; });
}

Value mod(GraphBuilder& builder, Call& call) {
  const Value a = call.input(0);
  const Value b = call.input(1);
  const bool floats = is_float(builder.dtype(a));
  expect(!floats || call.flag("fmod") || call.opset() >= 28, "floats need fmod = 1");
  const Value remainder = builder.apply(Op::remainder, {a, b});
  if (call.flag("fmod") || (is_natural(builder, a) && is_natural(builder, b))) return remainder;
  // The result takes the sign of the divisor.
  const Value same_sign = builder.apply(
      Op::equal, {builder.apply(Op::less, remainder, 0), builder.apply(Op::less, b, 0)});
  const Value stays =
      builder.apply(Op::logical_or, {same_sign, builder.apply(Op::equal, remainder, 0)});
  const Value result =
      builder.apply(Op::select, {stays, remainder, builder.apply(Op::add, {remainder, b})});
  return floats ? builder.apply(Op::copysign, {result, b}) : result;  // a zero does so too
}

Value bit_cast(GraphBuilder& builder, Call& call) {
  Value x = call.input(0);
  const DType from = builder.dtype(x);
  const DType to = to_dtype(call.integer("to"));
  expect(byte_width(from) == byte_width(to), "{} and {} differ in width", from, to);
  if (from == to) return x;
  const auto read_as = [&](DType dtype) {
    return builder.add(Op::bitcast, {x}, {}, {{dtype, builder.shape(x)}});
  };
  if (from == DType::boolean) x = builder.cast(x, DType::u8);
  return to == DType::boolean ? builder.cast(read_as(DType::u8), to) : read_as(to);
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
Value integer_power(GraphBuilder& builder, Value base, Value exponent) {
  constexpr int64_t overflowing = 64;  // this power of 2 fits no integer type
  const DType dtype = builder.dtype(base);
  const Value one = builder.scalar(dtype, 1);
  Value result =
      builder.broadcast_to(one, broadcast_shapes(builder.shape(base), builder.shape(exponent)));
  const std::optional<Array> fixed = splat(builder.graph(), exponent);
  if (fixed && fixed->integer(0) >= 0) {
    for (int64_t rest = fixed->integer(0); rest != 0; rest /= 2) {
      if (rest % 2 != 0) result = builder.apply(Op::multiply, {result, base});
      if (rest > 1) base = builder.apply(Op::multiply, {base, base});
    }
    return result;
  }
  exponent = builder.cast(exponent, DType::i64);
  base = builder.apply(Op::select, {builder.apply(Op::less, exponent, 0),
                                    builder.apply(Op::divide, {one, base}), base});
  // Only the powers of -1, 0 and 1 go on fitting, and for those the parity is enough.
  const Value parity = builder.apply(Op::abs, {builder.apply(Op::remainder, exponent, 2)});
  Value rest = builder.apply(Op::abs, {builder.apply(Op::maximum, exponent, -overflowing * 2)});
  rest = builder.apply(Op::minimum, {rest, builder.apply(Op::add, parity, overflowing)});
  for (int64_t bit = 1; bit <= overflowing; bit *= 2) {
    const Value even = builder.apply(Op::equal, builder.apply(Op::remainder, rest, 2), 0);
    result = builder.apply(Op::multiply, {result, builder.apply(Op::select, {even, one, base})});
    base = builder.apply(Op::multiply, {base, base});
    rest = builder.apply(Op::divide, rest, 2);
  }
  return result;
}

/// Whether it is one constant that an f32 holds exactly.
bool is_small(const Term& exponent) {
  const std::optional<Array> fixed = splat(exponent.builder().graph(), exponent);
  return fixed && std::abs(fixed->real(0)) <= 0x1p24;
}

Value pow(GraphBuilder& builder, Call& call) {
  const Value base = call.input(0);
  const Value exponent = call.input(1);
  const DType dtype = builder.dtype(base);
  const DType other = builder.dtype(exponent);
  if (is_integer(dtype) && is_integer(other)) return integer_power(builder, base, exponent);
  DType common = dtype == other ? dtype : compute_type(dtype);
  if (is_integer(dtype) || other == DType::f64) common = DType::f64;
  const Term x = Term(builder, base).cast(common);
  const Term y(builder, exponent);
  if (is_integer(other) && byte_width(other) >= 4 && !is_small(y)) {
    // As a float, a large exponent would turn even.
    const Term magnitude = x.map(Op::abs).map(Op::pow, y.cast(common));
    return builder.narrow(choose((y % 2).equals(0), magnitude, magnitude.map(Op::copysign, x)),
                          dtype);
  }
  const Term power = x.map(Op::pow, y.cast(common));
  if (!is_integer(dtype) || byte_width(dtype) < 8) return builder.narrow(power, dtype);
  // An f64 lacks the low bits of a whole power, but tells whether the integers have overflowed.
  const Term is_whole = y.equals(y.map(Op::floor)) & (y >= 0) & (power.map(Op::abs) < INFINITY);
  const Term exact = x.like(integer_power(builder, base, y.cast(DType::i64)));
  const Term agrees = (exact.cast(common) - power).map(Op::abs) <= power.map(Op::abs) * 1e-9;
  return choose(is_whole & agrees, exact, power.cast(dtype));
}

Value logical_xor(GraphBuilder& builder, Call& call) {
  expect(builder.dtype(call.input(0)) == DType::boolean, "expected boolean inputs, found {}",
         builder.dtype(call.input(0)));
  return builder.apply(Op::logical_not, {binary<Op::equal>(builder, call)});
}

Value nan_test(GraphBuilder& builder, Call& call) { return is_nan(builder, call.input(0)); }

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

constexpr auto operators = std::to_array<Operator>({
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
    {"IsNaN", nan_test},
    {"Less", binary<Op::less>},
    {"LessOrEqual", binary<Op::less_equal>},
    {"Log1p", unary<Op::log1p>},
    {"Max", variadic<Op::maximum>},
    {"Mean", mean},
    {"Min", variadic<Op::minimum>},
    {"Mod", mod},
    {"Mul", binary<Op::multiply>},
    {"Neg", unary<Op::negative>},
    {"Not", unary<Op::logical_not>},
    {"Or", binary<Op::logical_or>},
    {"Pow", pow},
    {"Reciprocal", reciprocal},
    {"Round", unary<Op::round>},
    {"Sigmoid", unary<Op::sigmoid>},
    {"Sign", sign},
    {"Sin", unary<Op::sin>},
    {"Sinh", unary<Op::sinh>},
    {"Sqrt", unary<Op::sqrt>},
    {"Sub", binary<Op::subtract>},
    {"Sum", sum},
    {"Tan", unary<Op::tan>},
    {"Tanh", unary<Op::tanh>},
    {"Where", where},
    {"Xor", logical_xor},
});

}  // namespace

std::span<const Operator> arithmetic_operators() { return operators; }

}  // namespace turnout::onnx
