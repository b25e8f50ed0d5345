#include "kernels/rounding.h"

#include <cmath>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"

namespace turnout::kernels {
namespace {

constexpr int single_mantissa = 23;
constexpr int single_bias = 127;

struct Float8 {
  int mantissa;
  int bias;
  int overflow;  // the code after the largest finite one
  int nan;

  explicit Float8(DType format)
      : mantissa(format == DType::f8e4m3 ? 3 : 2),
        bias(format == DType::f8e4m3 ? 7 : 15),
        overflow(format == DType::f8e4m3 ? 0x7f : 0x7c),
        nan(format == DType::f8e4m3 ? 0x7f : 0x7e) {}

  int dropped_bits() const { return single_mantissa - mantissa; }
  int rebias() const { return (single_bias - bias) << mantissa; }
  double smallest() const { return std::ldexp(1.0, 1 - bias - mantissa); }
};

}  // namespace

Register round_to_odd(const Register& value) {
  const Register nearest = value.builder->conceal(convert(value, DType::f32));
  const Register back = abs(convert(nearest, DType::f64));
  const Register bits = bitcast(nearest, DType::u32);
  const Register one = like(bits, 1);
  return bitcast(
      select(abs(value) < back, (bits - 1) | one, select(back < abs(value), bits | one, bits)),
      DType::f32);
}

Register encode_float8(const Register& value, DType format) {
  const Float8 target(format);
  const int dropped = target.dropped_bits();
  const Register bits = bitcast(abs(value), DType::u32);
  const Register to_even = ((bits >> dropped) & like(bits, 1)) + ((1 << (dropped - 1)) - 1);
  const Register normal = ((bits + to_even) >> dropped) - target.rebias();
  const Register is_small = abs(value) < target.smallest() * (1 << target.mantissa);
  const Register steps = select(is_small, abs(value), like(value, 0)) * (1 / target.smallest());
  const Register magnitude = select(is_small, convert(round(steps), DType::u32),
                                    minimum(normal, like(bits, target.overflow)));
  const Register sign = (bitcast(value, DType::u32) >> 31) << 7;
  return convert(select(is_nan(value), like(bits, target.nan), magnitude) | sign, DType::u8);
}

Register decode_float8(const Register& code, DType format) {
  const Float8 source(format);
  const Register wide = convert(code, DType::u32);
  const Register magnitude = wide & like(wide, 0x7f);
  const Register small = bitcast(convert(magnitude, DType::f32) * source.smallest(), DType::u32);
  const Register normal = (magnitude + source.rebias()) << source.dropped_bits();
  Register bits = select(magnitude < 1 << source.mantissa, small, normal);
  bits = select(magnitude < source.overflow, bits, like(bits, 0x7fc00000));
  if (source.overflow != source.nan)
    bits = select(equal(magnitude, source.overflow), like(bits, 0x7f800000), bits);
  return bitcast(bits | ((wide >> 7) << 31), DType::f32);
}

}  // namespace turnout::kernels
