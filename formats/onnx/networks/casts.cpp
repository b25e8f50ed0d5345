// Changes of element type. The types that the IR lacks are coded and decoded by arithmetic.
#include "formats/onnx/networks/casts.h"

#include <array>
#include <cmath>

namespace turnout::onnx {
namespace {

/// A float without infinities, whose top bit is its sign.
struct SmallFloat {
  int fraction_bits, bias, sign;

  static SmallFloat of(Narrow narrow) {
    if (narrow == Narrow::float8e4m3fnuz) return {3, 8, 0x80};
    return narrow == Narrow::float8e5m2fnuz ? SmallFloat{2, 16, 0x80} : SmallFloat{1, 1, 0x8};
  }
  /// The code of -0 then stands for NaN.
  bool has_nan() const { return sign == 0x80; }

  double value(int code) const {
    if (has_nan() && code == sign) return NAN;
    const int exponent = (code % sign) >> fraction_bits;
    const int steps = (code % (1 << fraction_bits)) + (exponent > 0 ? 1 << fraction_bits : 0);
    const double magnitude = std::ldexp(steps, std::max(exponent, 1) - bias - fraction_bits);
    return code >= sign ? -magnitude : magnitude;
  }
};

/// The layout of f32 or f64.
struct WideFloat {
  DType integer;
  int fraction_bits, bias;

  static WideFloat of(const Term& x) {
    return x.dtype() == DType::f64 ? WideFloat{DType::i64, 52, 1023}
                                   : WideFloat{DType::i32, 23, 127};
  }
};

bool is_narrow_integer(Narrow narrow) {
  return narrow == Narrow::int4 || narrow == Narrow::uint4 || narrow == Narrow::int2 ||
         narrow == Narrow::uint2;
}

/// f64 stays, so that it is rounded only once.
Term as_wide_float(const Term& x) { return x.dtype() == DType::f64 ? x : x.cast(DType::f32); }

Term encode(const Term& x, SmallFloat format, bool saturate) {
  const WideFloat wide = WideFloat::of(x);
  const int largest = format.sign - 1;
  const Term magnitude = x.map(Op::abs).at_most(2 * format.value(largest));
  const Term exponent = ((magnitude.bitcast(wide.integer) >> wide.fraction_bits) - wide.bias)
                            .at_least(1 - format.bias);
  const Term steps_in_one =
      ((wide.bias + format.fraction_bits - exponent) << wide.fraction_bits).bitcast(x.dtype());
  // The leading bit, and a carry out of the fraction, add to the exponent's field.
  const Term code = ((exponent + (format.bias - 1)) << format.fraction_bits) +
                    (magnitude * steps_in_one).map(Op::round).cast(wide.integer);
  Term is_negative = x.bitcast(wide.integer) < 0;
  Term is_number = x.equals(x);
  if (format.has_nan()) is_negative = is_negative & (code > 0);
  if (format.has_nan() && !saturate) is_number = is_number & (code <= largest);
  const Term held = code.at_most(largest);
  return choose(is_number, choose(is_negative, held + format.sign, held), format.sign)
      .cast(DType::u8);
}

/// float8e8m0 is an exponent alone.
Term encode_power(const Term& x, std::string_view mode, bool saturate) {
  constexpr int bias = 127;
  const WideFloat wide = WideFloat::of(x);
  const double unit = std::ldexp(1, wide.fraction_bits);
  Term bits = x.map(Op::abs).bitcast(wide.integer);
  // The least power, 2^-127, is subnormal in f32: shift its leading bit into the exponent's field.
  if (x.dtype() == DType::f32) bits = choose(bits < unit, (bits * 2) - unit, bits);
  const auto code_of = [&](double nudge) {
    return ((bits + nudge) >> wide.fraction_bits) - (wide.bias - bias);
  };
  const Term below = code_of(0);
  Term code = below;
  if (mode != "down") code = code_of(mode == "up" ? unit - 1 : unit / 2);
  const Term is_number = saturate ? x.equals(x) : x.equals(x) & (below >= 0) & (code <= 254);
  return choose(is_number, code.at_least(0).at_most(254), 255).cast(DType::u8);
}

/// An integer keeps its low bits. A float out of range, for which ONNX defines nothing, gives 0.
Term narrowed(const Term& x, ElementType type) {
  const auto [low, high] = integer_range(type);
  const Term whole = x.cast(DType::i32);
  const Term kept = is_float(x.dtype())
                        ? choose(whole.at_least(low).at_most(high).equals(whole), whole, 0)
                        : ((whole - low) & (high - low)) + low;
  return kept.cast(type.dtype);
}

Value cast_to(GraphBuilder& builder, Call& call, ElementType to) {
  const bool saturate = call.flag("saturate", true);
  const std::string_view mode = read_choice(call, "round_mode", {"up", "down", "nearest"});
  const ElementType from = call.element_type(0);
  call.set_narrow(to.narrow);
  if (from == to) return call.input(0);
  const Term x = decoded(input_term(builder, call, 0), from);
  if (to.narrow == Narrow::float8e8m0) return encode_power(as_wide_float(x), mode, saturate);
  if (is_small_float(to)) return encoded_float(x, to, saturate);
  return is_narrow_integer(to.narrow) ? narrowed(x, to) : x.cast(to.dtype);
}

Value cast(GraphBuilder& builder, Call& call) {
  return cast_to(builder, call, to_element_type(call.integer("to")));
}

Value cast_like(GraphBuilder& builder, Call& call) {
  return cast_to(builder, call, call.element_type(1));
}

constexpr auto operators = std::to_array<Operator>({
    {"Cast", cast},
    {"CastLike", cast_like},
});

}  // namespace

bool is_small_float(ElementType type) {
  return is_float8(type.dtype) || (type.narrow != Narrow::none && !is_narrow_integer(type.narrow));
}

Array values_of_codes(ElementType type) {
  Array codes(type.dtype, {256});
  Array values(DType::f32, {256});
  for (int code = 0; code < 256; ++code) {
    codes.bytes().data()[code] = static_cast<std::byte>(code);
    if (type.narrow == Narrow::none || is_narrow_integer(type.narrow)) {
      values.set_real(code, codes.real(code));
    } else if (type.narrow == Narrow::float8e8m0) {
      values.set_real(code, code == 255 ? NAN : std::ldexp(1, code - 127));
    } else {
      values.set_real(code, SmallFloat::of(type.narrow).value(code));
    }
  }
  return values;
}

Term decoded(const Term& x, ElementType type) {
  if (!is_small_float(type)) return x;
  if (is_float8(type.dtype)) return x.cast(DType::f32);
  return x.like(x.builder().constant(values_of_codes(type))).rows(x.cast(DType::i32));
}

Term encoded_float(const Term& x, ElementType type, bool saturate) {
  const Term wide = as_wide_float(x);
  if (type.narrow != Narrow::none) return encode(wide, SmallFloat::of(type.narrow), saturate);
  const double largest = type.dtype == DType::f8e4m3 ? 448 : 57344;
  return (saturate ? wide.at_least(-largest).at_most(largest) : wide).cast(type.dtype);
}

std::pair<double, double> integer_range(ElementType type) {
  int bits = 8 * byte_width(type.dtype);
  if (type.narrow == Narrow::int4 || type.narrow == Narrow::uint4) bits = 4;
  if (type.narrow == Narrow::int2 || type.narrow == Narrow::uint2) bits = 2;
  const double count = std::ldexp(1, bits);
  const double low = is_signed(type.dtype) ? -count / 2 : 0;
  return {low, low + count - 1};
}

std::span<const Operator> cast_operators() { return operators; }

}  // namespace turnout::onnx
