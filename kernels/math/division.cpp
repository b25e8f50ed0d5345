#include "kernels/math/division.h"

#include <cfloat>
#include <cmath>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {

bool is_shared_divisor(const Register& a, const Register& b) {
  return b.depth < a.depth || b.lanes() < a.lanes();
}

Register divide_by_reciprocal(const Register& a, const Register& b,
                              const std::function<Register(const Register&)>& reciprocal_of) {
  // Both operands are scaled alike, so that neither the reciprocal nor the remainder is subnormal.
  // Where that makes one overflow, the quotient is 0 or infinite anyway.
  constexpr double tiny = 0x1p-76;
  constexpr double lift = 0x1p50;
  const Register of_divisor =
      select(abs(b) < tiny, like(b, lift), select(0x1p124 < abs(b), like(b, 0x1p-4), like(b, 1)));
  const bool is_shared = is_shared_divisor(a, b);
  const Register is_tiny =
      abs(a) < (is_shared ? select(abs(b) < tiny, like(b, 0), like(b, tiny)) : like(b, tiny));
  const Register scale = select(is_tiny, like(a, lift), of_divisor);
  Register reciprocal = reciprocal_of(b * (is_shared ? of_divisor : scale));
  if (is_shared) reciprocal = select(is_tiny, reciprocal * (1 / lift), reciprocal);

  const Register dividend = a * scale;
  const Register product = dividend * reciprocal;
  // The product may overflow where the quotient just does not.
  const Register lowest = splat(like(a, -FLT_MAX), product.lanes());
  const Register estimate = -a.builder->larger(-a.builder->larger(product, lowest), lowest);
  const Register remainder = fma(-estimate, b * scale, dividend);
  // The remainder would lose the sign of a zero, and is NaN for an infinite divisor.
  return select(0 < abs(product), fma(remainder, reciprocal, estimate), product);
}

Register refine_reciprocal(const Register& x, const Register& estimate) {
  const Register error = fma(-x, estimate, like(x, 1));
  return select(abs(error) < 1, fma(estimate, error, estimate), estimate);  // not for 0 or infinity
}

Register correct_quotient(const Register& a, const Register& b, const Register& estimate) {
  const Format& format = format_of(a);
  const Register unit = a.builder->integer(format.bits, int64_t{1} << format.mantissa);
  const auto magnitude = [&](const Register& x) { return bitcast(abs(x), format.bits); };
  const auto exponent_of = [&](const Register& x) { return magnitude(x) >> format.mantissa; };
  const auto mantissa_of = [&](const Register& x) { return (magnitude(x) & (unit - 1)) | unit; };
  const Register divisor = mantissa_of(b);
  const Register is_less = mantissa_of(a) < divisor;
  const Register borrow = convert(is_less, format.bits);
  const Register exponent = exponent_of(a) - exponent_of(b) + format.bias - borrow;

  // The terms overflow, and their small difference is right all the same. From here on it counts
  // in halves of the divisor, and from halfway to the next float.
  const Register lowest = exponent << format.mantissa;
  const Register bits = maximum(magnitude(estimate), lowest);
  const Register remainder =
      (mantissa_of(a) << (borrow + format.mantissa)) - (bits - lowest + unit) * divisor;
  const Register excess = (remainder << 1) - divisor;
  const Register steps =
      convert(convert(round(convert(excess, DType::f32) *
                            (a.builder->real(DType::f32, 0.5) / convert(divisor, DType::f32))),
                      DType::i32),
              format.bits);
  // No quotient of normal numbers lies exactly halfway.
  const Register rounds_up = steps * (divisor << 1) < excess;
  const Register rounded = bitcast(bits + steps + convert(rounds_up, format.bits), a.dtype());

  const auto is_normal = [&](const Register& e) { return (0 < e) & (e < (2 * format.bias) + 1); };
  const Register sign = sign_bit(a) ^ sign_bit(b);
  const Register result = select(is_normal(exponent), rounded, like(a, INFINITY));
  return select(is_normal(exponent_of(a)) & is_normal(exponent_of(b)) & (0 < exponent),
                bitcast(to_bits(result) | sign, a.dtype()), estimate);
}

}  // namespace turnout::kernels
