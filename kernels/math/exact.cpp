// The functions whose results need no rounding.
#include <cmath>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

Register modulo(const Register& a, const Register& divisor) { return a - a / divisor * divisor; }

/// `a` * `b` modulo `divisor`, all u64 of about the length of a mantissa of `dtype`.
Register multiply_modulo(const Register& a, const Register& b, const Register& divisor,
                         DType dtype) {
  const Register product = a * b;
  if (dtype != DType::f64) return modulo(product, divisor);
  // The product wraps around, but a quotient that is off by less than 64 leaves a rest that fits.
  const auto real = [&](const Register& n) { return convert(convert(n, DType::i64), dtype); };
  const Register ratio = real(a) / real(divisor);
  const Register quotient = convert(convert(ratio * real(b), DType::i64), DType::u64);
  return modulo(product - (quotient - 64) * divisor, divisor);
}

/// 2^`exponent` modulo `divisor`. Squaring needs no loop, whose passes some drivers ration.
Register power_of_two_modulo(const Register& exponent, const Register& divisor, DType dtype) {
  const int squarings = dtype == DType::f64 ? 6 : 3;
  const Register one = like(exponent, 1);
  Register power = modulo(one << (exponent >> squarings), divisor);
  for (int bit = squarings - 1; bit >= 0; --bit) {
    power = multiply_modulo(power, power << ((exponent >> bit) & one), divisor, dtype);
  }
  return power;
}

}  // namespace

Register abs(const Register& x) { return x.builder->math("absf", {x.builder->before_negation(x)}); }

Register round(const Register& x) { return x.builder->math("roundeven", {x}); }

Register trunc(const Register& x) { return with_sign_of(x, x.builder->math("floor", {abs(x)})); }

Register copysign(const Register& x, const Register& y) { return with_sign_of(y, abs(x)); }

/// The remainder of the mantissas as integers, with that of x shifted by the gap in exponents.
Register fmod(const Register& x, const Register& y) {
  const Format& format = format_of(x);
  const auto unpack = [&](const Register& bits) {
    const Register exponent = maximum(bits >> format.mantissa, like(bits, 1));
    return std::pair(exponent, convert(bits - ((exponent - 1) << format.mantissa), DType::u64));
  };
  const Register x_bits = to_bits(abs(x));
  const Register y_bits = to_bits(abs(y));
  const auto [x_exponent, dividend] = unpack(x_bits);
  const auto [y_exponent, y_mantissa] = unpack(y_bits);
  const Register divisor = maximum(y_mantissa, like(y_mantissa, 1));
  const Register infinity = to_bits(like(x, INFINITY));
  const Register defined = (x_bits < infinity) & (0 < y_bits) & (y_bits <= infinity);
  const Register gap = convert(maximum(x_exponent - y_exponent, like(x_bits, 0)), DType::u64);
  const Register fitting = minimum(gap, like(gap, 63 - format.mantissa));
  const Register first = modulo(dividend << fitting, divisor);
  const auto rarely = [&] {
    const Register modulus = pin(divisor);
    const Register power = power_of_two_modulo(pin(gap) - fitting, modulus, x.dtype());
    return Registers{multiply_modulo(power, first, modulus, x.dtype())};
  };
  const Register rest = x.builder->if_else(fold_lanes(fitting < gap, maximum), rarely,
                                           [&] { return Registers{first}; })[0];
  const Register scale = bitcast(y_exponent << format.mantissa, x.dtype());
  const Register magnitude =
      convert(convert(rest, format.bits), x.dtype()) * std::ldexp(1.0, -format.mantissa) * scale;
  return select(defined, select(x_bits < y_bits, x, with_sign_of(x, magnitude)), like(x, NAN));
}

}  // namespace turnout::kernels
