#include <numbers>
#include <optional>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

Register power_of_two(const Register& n, const Register& x) {
  const Format& format = format_of(x);
  return bitcast((n + format.bias) << format.mantissa, x.dtype());
}

Register clamp(const Register& x, double low, double high) {
  return minimum(maximum(x, like(x, low)), like(x, high));
}

/// 2^n e^rest, where `shifted` is n plus the rounding shift.
Exponential expand(const Register& shifted, const Register& rest) {
  Coefficients series = {0.5L};
  for (int power = 3; power <= by_width(rest, 7, 13); ++power)
    series.push_back(series.back() / power);
  const Register exponent = to_bits(shifted) - to_bits(rounding_shift(rest));
  return {exponent, fma(rest * rest, horner(rest, series), rest)};
}

/// The instruction takes the fraction. Beyond the normal range it gets the excess too, and
/// overflows or underflows by itself.
Register native_exp(const Register& x, const std::optional<Register>& correction) {
  const auto [high, low] = split_constant(x, std::numbers::log2e_v<long double>);
  const Register shift = rounding_shift(x) + format_of(x).bias;
  const Register shifted =
      fma(correction ? x + *correction : clamp(x, -87.3, 88), like(x, high), shift);
  Register fraction = fma(x, like(x, low), fma(x, like(x, high), shift - shifted));
  if (correction) fraction = fma(*correction, like(x, high), fraction);
  return x.builder->native_exp2(fraction) *
         bitcast(to_bits(shifted) << format_of(x).mantissa, x.dtype());
}

}  // namespace

/// Scaling in two steps reaches both the largest and the subnormal results.
Register Exponential::value() const {
  if (const auto scaled = fraction.builder->native_ldexp(fraction + 1, exponent)) return *scaled;
  const Register half = exponent >> 1;
  const Register scale = power_of_two(half, fraction);
  return fma(fraction, scale, scale) * power_of_two(exponent - half, fraction);
}

Register Exponential::times(const Register& factor) const {
  const Register product = fma(fraction, factor, factor);
  if (const auto scaled = product.builder->native_ldexp(product, exponent)) return *scaled;
  const Register half = exponent >> 1;
  return product * power_of_two(half, fraction) * power_of_two(exponent - half, fraction);
}

Register Exponential::minus_one() const {
  const Register scale = power_of_two(exponent, fraction);
  return fma(fraction, scale, scale - 1);
}

Exponential reduce_exponent(const Register& x, const std::optional<Register>& correction) {
  const Register shift = rounding_shift(x);
  const Register shifted =
      fma(correction ? x + *correction : x, like(x, std::numbers::log2e), shift);
  const Register n = shifted - shift;
  Register rest = fma(n, like(x, -ln2_high), x);
  if (correction) rest = rest + *correction;
  rest = fma(n, like(x, -ln2_low), rest);
  return expand(shifted, rest);
}

Register exp_in_range(const Register& x, const Register& correction) {
  if (x.builder->has_native_exp2(x.dtype())) return native_exp(x, correction);
  const Exponential e = reduce_exponent(x, correction);
  const Register scale = power_of_two(e.exponent, x);
  return fma(e.fraction, scale, scale);
}

Register exp(const Register& x) {
  if (x.builder->has_native_exp2(x.dtype())) return native_exp(x, std::nullopt);
  const double limit = format_of(x).exp_limit;
  return reduce_exponent(clamp(x, -limit, limit)).value();
}

Register exp2(const Register& x) {
  const double limit = format_of(x).exp_limit * std::numbers::log2e;
  const Register bounded = clamp(x, -limit, limit);
  const Register shift = rounding_shift(x);
  const Register shifted = bounded + shift;
  return expand(shifted, (bounded - (shifted - shift)) * std::numbers::ln2).value();
}

Register expm1(const Register& x) {
  constexpr double saturated = 40;  // beyond this, the smaller of e^x and 1 is lost
  const Exponential e = reduce_exponent(clamp(x, -saturated, format_of(x).exp_limit));
  const Register large = e.value();
  return with_sign_of(x, select(saturated < x, large, e.minus_one()));
}

Register sigmoid_for_halves(const Register& x) {
  if (x.builder->has_rough_exp2()) return sigmoid(x);
  // One product and a short polynomial leave an error of under a hundredth of a half's last place.
  const Register power = x.builder->larger(abs(x) * -std::numbers::log2e, like(x, -160));
  const Register shift = rounding_shift(x);
  const Register shifted = power + shift;
  const auto exact = [](long double fraction) { return std::exp2(fraction) - 1; };
  const Register rest = approximate(power - (shifted - shift), exact, -0.5, 0.5, 5);
  const Register small = Exponential{to_bits(shifted) - to_bits(shift), rest}.value();
  return select(x < 0, small, like(x, 1)) / (small + 1);
}

Register sigmoid(const Register& x) {
  const Register small = exp(-abs(x));
  const Register numerator = select(x < 0, small, like(x, 1));
  const Register total = small + 1;
  if (!x.builder->has_native_exp2(x.dtype())) return numerator / total;
  // One correction leaves the quotient as good as exact.
  const Register reciprocal = x.builder->divide_roughly(like(x, 1), total);
  const Register quotient = numerator * reciprocal;
  return fma(fma(-quotient, total, numerator), reciprocal, quotient);
}

}  // namespace turnout::kernels
