// Changes of element type. The types that the IR lacks are coded and decoded by arithmetic.
#include "formats/onnx/networks/casts.h"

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

  static WideFloat of(const Tensor& x) {
    return x.dtype() == DType::f64 ? WideFloat{DType::i64, 52, 1023}
                                   : WideFloat{DType::i32, 23, 127};
  }
};

bool is_narrow_integer(Narrow narrow) {
  return narrow == Narrow::int4 || narrow == Narrow::uint4 || narrow == Narrow::int2 ||
         narrow == Narrow::uint2;
}

Tensor encode(const Tensor& x, SmallFloat format, bool saturate) {
  const WideFloat wide = WideFloat::of(x);
  const int largest = format.sign - 1;
  const Tensor magnitude = minimum(abs(x), 2 * format.value(largest));
  const Tensor exponent = maximum(
      (bitcast(magnitude, wide.integer) >> wide.fraction_bits) - wide.bias, 1 - format.bias);
  const Tensor steps_in_one =
      bitcast((wide.bias + format.fraction_bits - exponent) << wide.fraction_bits, x.dtype());
  // The leading bit, and a carry out of the fraction, add to the exponent's field.
  const Tensor code = ((exponent + (format.bias - 1)) << format.fraction_bits) +
                      astype(round(magnitude * steps_in_one), wide.integer);
  Tensor is_negative = bitcast(x, wide.integer) < 0;
  Tensor is_number = equal(x, x);
  if (format.has_nan()) is_negative = is_negative & (code > 0);
  if (format.has_nan() && !saturate) is_number = is_number & (code <= largest);
  const Tensor held = minimum(code, largest);
  return astype(where(is_number, where(is_negative, held + format.sign, held), format.sign),
                DType::u8);
}

/// float8e8m0 is an exponent alone.
Tensor encode_power(const Tensor& x, std::string_view mode, bool saturate) {
  constexpr int bias = 127;
  const WideFloat wide = WideFloat::of(x);
  const int64_t unit = int64_t{1} << wide.fraction_bits;
  Tensor bits = bitcast(abs(x), wide.integer);
  // The least power, 2^-127, is subnormal in f32: shift its leading bit into the exponent's field.
  if (x.dtype() == DType::f32) bits = where(bits < unit, (bits * 2) - unit, bits);
  const auto code_of = [&](int64_t nudge) {
    return ((bits + nudge) >> wide.fraction_bits) - (wide.bias - bias);
  };
  const Tensor below = code_of(0);
  Tensor code = below;
  if (mode != "down") code = code_of(mode == "up" ? unit - 1 : unit / 2);
  const Tensor is_number = saturate ? equal(x, x) : equal(x, x) & (below >= 0) & (code <= 254);
  return astype(where(is_number, minimum(maximum(code, 0), 254), 255), DType::u8);
}

/// An integer keeps its low bits. A float out of range, for which ONNX defines nothing, gives 0.
Tensor low_bits(const Tensor& x, ElementType type) {
  const auto [low, high] = std::pair<int, int>(integer_range(type));
  const Tensor whole = astype(x, DType::i32);
  const Tensor kept = is_float(x.dtype())
                          ? where(equal(minimum(maximum(whole, low), high), whole), whole, 0)
                          : ((whole - low) & (high - low)) + low;
  return astype(kept, type.dtype);
}

Tensor cast_to(Call& call, ElementType to) {
  const bool saturate = call.flag("saturate", true);
  const std::string_view mode = call.choice("round_mode", {"up", "down", "nearest"});
  const ElementType from = call.element_type(0);
  call.set_narrow(to.narrow);
  if (from == to) return call.tensor(0);
  const Tensor x = decoded(call.tensor(0), from);
  if (to.narrow == Narrow::float8e8m0) return encode_power(as_wide_float(x), mode, saturate);
  if (is_small_float(to)) return encoded_float(x, to, saturate);
  return is_narrow_integer(to.narrow) ? low_bits(x, to) : astype(x, to.dtype);
}

Tensor cast(Call& call) { return cast_to(call, to_element_type(call.integer("to"))); }

Tensor cast_like(Call& call) { return cast_to(call, call.element_type(1)); }

const Family family{{"Cast", cast}, {"CastLike", cast_like}};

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

Tensor decoded(const Tensor& x, ElementType type) {
  if (!is_small_float(type)) return x;
  if (is_float8(type.dtype)) return astype(x, DType::f32);
  return take(Tensor(values_of_codes(type)), astype(x, DType::i32));
}

Tensor encoded_float(const Tensor& x, ElementType type, bool saturate) {
  const Tensor wide = as_wide_float(x);
  if (type.narrow != Narrow::none) return encode(wide, SmallFloat::of(type.narrow), saturate);
  const double largest = type.dtype == DType::f8e4m3 ? 448 : 57344;
  return astype(saturate ? minimum(maximum(wide, -largest), largest) : wide, type.dtype);
}

std::pair<double, double> integer_range(ElementType type) {
  int bits = 8 * byte_width(type.dtype);
  if (type.narrow == Narrow::int4 || type.narrow == Narrow::uint4) bits = 4;
  if (type.narrow == Narrow::int2 || type.narrow == Narrow::uint2) bits = 2;
  const double count = std::ldexp(1, bits);
  const double low = is_signed(type.dtype) ? -count / 2 : 0;
  return {low, low + count - 1};
}

}  // namespace turnout::onnx
