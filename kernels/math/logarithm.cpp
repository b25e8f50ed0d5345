#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

constexpr double largest_square = 0.0295;  // of the ratio below

long double tail_over_cube(long double square) {
  long double sum = 0;
  for (int n = 31; n >= 3; n -= 2) sum = (sum * square) + (2.0L / n);
  return sum;
}

/// log x = exponent * ln 2 + 2 ratio + tail, with ratio = offset / (2 + offset).
struct Logarithm {
  Register exponent, offset, ratio;
  Register cube, slope;  // the factors of the tail

  explicit Logarithm(const Register& x, bool may_be_subnormal = true) {
    const Format& format = format_of(x);
    const auto if_subnormal = [&](const Register& a, const Register& b) {
      return may_be_subnormal ? select(x < std::ldexp(1.0, 1 - format.bias), a, b) : b;
    };
    const Register bits = to_bits(if_subnormal(x * std::ldexp(1.0, format.mantissa), x));
    // Counting from the bits of sqrt(1/2) leaves a mantissa between that and sqrt(2).
    const Register power = (bits - to_bits(like(x, std::numbers::sqrt2 / 2))) >> format.mantissa;
    offset = bitcast(bits - (power << format.mantissa), x.dtype()) - 1;
    exponent = convert(convert(power, DType::i32), x.dtype());
    exponent = if_subnormal(exponent - format.mantissa, exponent);
    ratio = x.builder->divide_roughly(offset, offset + 2);
    const Register square = ratio * ratio;
    cube = ratio * square;
    if (x.dtype() == DType::f32) {
      slope = approximate(square, tail_over_cube, 0, largest_square, 3);
      return;
    }
    Coefficients series;
    for (int i = 0; i < 12; ++i) series.push_back(2.0L / ((2 * i) + 3));
    slope = horner(square, series);
  }

  /// What the logarithm of the mantissa has beyond `offset`. 2 ratio = offset - offset * ratio,
  /// and this way round the division's error hardly counts.
  Register curve() const { return fma(-offset, ratio, cube * slope); }

  Register natural(const Register& beyond_offset) const {
    const Register small = fma(exponent, like(offset, ln2_low), beyond_offset);
    return fma(exponent, like(offset, ln2_high), offset + small);
  }

  Register of_mantissa_times(long double factor) const {
    const auto [high, low] = split_constant(offset, factor);
    const Register small = curve() * high;
    return fma(offset, like(offset, high), fma(offset, like(offset, low), small));
  }
};

/// `ordinary` where x is positive and finite, and elsewhere what every logarithm gives.
Register within_domain(const Register& x, const Register& ordinary) {
  const Register positive = select(x < INFINITY, ordinary, x);
  return select(0 < x, positive, select(equal(x, 0), like(x, -INFINITY), like(x, NAN)));
}

}  // namespace

std::pair<Register, Register> precise_log(const Register& x, bool may_be_subnormal) {
  const Logarithm parts(x, may_be_subnormal);
  const Register ratio_high = leading_half(parts.ratio);
  const Register offset_high = leading_half(parts.offset);
  Register residue = fma(-ratio_high, offset_high, parts.offset - ratio_high * 2);
  residue = fma(-ratio_high, parts.offset - offset_high, residue);
  const Register ratio_low = x.builder->divide_roughly(residue, parts.offset + 2);
  const Register whole = parts.exponent * ln2_high;
  const Register small =
      fma(parts.exponent, like(x, ln2_low), fma(ratio_low, like(x, 2), parts.cube * parts.slope));
  const Register high = leading_half(whole + ratio_high * 2 + small);
  return {high, whole - high + ratio_high * 2 + small};
}

std::pair<Register, Register> times_log(const Register& y, const Register& x,
                                        bool may_be_subnormal) {
  if (x.builder->fuses_multiply_add()) {
    const Logarithm parts(x, may_be_subnormal);
    const Register two = like(x, 2);
    const Register residue = fma(-parts.ratio, parts.offset, fma(-parts.ratio, two, parts.offset));
    const Register ratio_low = x.builder->divide_roughly(residue, parts.offset + 2);
    const Register whole = parts.exponent * ln2_high;
    const Register high = fma(parts.ratio, two, whole);
    const Register small = fma(parts.exponent, like(x, ln2_low),
                               fma(ratio_low, two, fma(parts.ratio, two, whole - high)));
    const Register product = y * high;
    return {product, fma(y, fma(parts.cube, parts.slope, small), fma(y, high, -product))};
  }
  const auto [high, low] = precise_log(x, may_be_subnormal);
  const Register y_high = leading_half(y);
  return {y_high * high, fma(y - y_high, high, y * low)};
}

Register log(const Register& x) {
  const Logarithm parts(x);
  return within_domain(x, parts.natural(parts.curve()));
}

Register log2(const Register& x) {
  const Logarithm parts(x);
  return within_domain(
      x, parts.exponent + parts.of_mantissa_times(std::numbers::log2e_v<long double>));
}

Register log10(const Register& x) {
  constexpr double two_high = 0x1.344p-2;  // log10 2, as short as ln2_high
  const auto two_low = static_cast<double>(std::log10(2.0L) - two_high);
  const Logarithm parts(x);
  const Register mantissa = parts.of_mantissa_times(std::numbers::log10e_v<long double>);
  const Register small = fma(parts.exponent, like(x, two_low), mantissa);
  return within_domain(x, fma(parts.exponent, like(x, two_high), small));
}

Register log1p(const Register& x) {
  const Register sum = x + 1;
  const Logarithm parts(sum);
  const Register lost = x - (sum - 1);
  const Register correction = lost / minimum(sum, like(x, large_divisor));
  return with_sign_of(x, within_domain(sum, parts.natural(parts.curve() + correction)));
}

}  // namespace turnout::kernels
