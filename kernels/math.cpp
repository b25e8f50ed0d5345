#include "kernels/math.h"

#include <cmath>
#include <numbers>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

using Coefficients = std::vector<long double>;  // the constant term first

struct Format {
  DType bits;
  int mantissa;
  int bias;
  double exp_limit;   // beyond plus or minus this, exp is infinite or zero
  double erfc_limit;  // beyond this, erfc is zero
  // The degrees that bring each truncation error below half a unit in the last place.
  int exp_degree, log_degree, erf_degree, erfc_degree;
};

const Format& format_of(const Register& x) {
  static constexpr Format narrow{DType::i32, 23, 127, 104, 10.1, 7, 4, 5, 10};
  static constexpr Format wide{DType::i64, 52, 1023, 746, 27.3, 13, 11, 10, 23};
  return x.dtype() == DType::f64 ? wide : narrow;
}

// ln 2 in two parts. The first is so short that its product with any exponent is exact.
constexpr double ln2_high = 0x1.62e4p-1;  // NOLINT(modernize-use-std-numbers)
constexpr double ln2_low = 1.42860682030941723212e-6;

Register horner(const Register& x, const Coefficients& coefficients) {
  Register sum = like(x, static_cast<double>(coefficients.back()));
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = fma(sum, x, like(x, static_cast<double>(coefficients[i])));
  }
  return sum;
}

/// The polynomial that meets `function` at the Chebyshev nodes of [low, high], at `x`.
Register approximate(const Register& x, long double (*function)(long double), double low,
                     double high, int degree) {
  const int count = degree + 1;
  const long double middle = (low + high) / 2;
  const long double radius = (high - low) / 2;
  Coefficients sum(count);
  Coefficients chebyshev(count + 1);
  Coefficients previous(count + 1);
  chebyshev[0] = 1;
  for (int order = 0; order < count; ++order) {
    long double weight = 0;
    for (int node = 0; node < count; ++node) {
      const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / count;
      weight += function(middle + (radius * std::cos(angle))) * std::cos(order * angle);
    }
    weight *= (order == 0 ? 1.0L : 2.0L) / count;
    Coefficients next(count + 1);
    for (int power = 0; power < count; ++power) {
      sum[power] += weight * chebyshev[power] / std::pow(radius, power);
      next[power] -= previous[power];
      next[power + 1] += (order == 0 ? 1 : 2) * chebyshev[power];
    }
    previous = std::exchange(chebyshev, next);
  }
  return horner(x - static_cast<double>(middle), sum);
}

Register to_bits(const Register& x) { return bitcast(x, format_of(x).bits); }

Register bit_pattern(const Register& x, uint64_t pattern) {
  return x.builder->integer(format_of(x).bits, static_cast<int64_t>(pattern));
}

Register sign_bit(const Register& x) {
  return to_bits(x) & bit_pattern(x, uint64_t{1} << ((8 * byte_width(x.dtype())) - 1));
}

Register with_sign_of(const Register& x, const Register& magnitude) {
  return bitcast(to_bits(magnitude) | sign_bit(x), x.dtype());
}

/// `x` cut to half its mantissa. The product of two such numbers is exact.
Register leading_half(const Register& x) {
  const int dropped = (format_of(x).mantissa / 2) + 1;
  return bitcast(to_bits(x) & bit_pattern(x, ~uint64_t{0} << dropped), x.dtype());
}

/// e^x as 2^exponent * (1 + fraction).
struct Exponential {
  Register exponent, fraction;

  Register power_of_two(const Register& n) const {
    const Format& format = format_of(fraction);
    return bitcast((n + format.bias) << format.mantissa, fraction.dtype());
  }

  /// Scaling in two steps reaches both the largest and the subnormal results.
  Register value() const {
    const Register half = exponent >> 1;
    const Register scale = power_of_two(half);
    return fma(fraction, scale, scale) * power_of_two(exponent - half);
  }
};

/// For `x` + `correction` within about the format's `exp_limit`.
Exponential reduce_exponent(const Register& x, const std::optional<Register>& correction = {}) {
  const Format& format = format_of(x);
  // Adding this leaves the nearest integer in the low bits of the mantissa.
  const Register shift = like(x, std::ldexp(1.5, format.mantissa));
  const Register shifted =
      fma(correction ? x + *correction : x, like(x, std::numbers::log2e), shift);
  const Register n = shifted - shift;
  Register rest = fma(n, like(x, -ln2_high), x);
  if (correction) rest = rest + *correction;
  rest = fma(n, like(x, -ln2_low), rest);
  Coefficients series = {0.5L};
  for (int power = 3; power <= format.exp_degree; ++power) series.push_back(series.back() / power);
  const Register exponent = to_bits(shifted) - to_bits(shift);
  return {exponent, fma(rest * rest, horner(rest, series), rest)};
}

/// log x = exponent * ln 2 + 2 ratio + tail, with ratio = offset / (2 + offset).
struct Logarithm {
  Register exponent, offset, ratio, tail;

  explicit Logarithm(const Register& x) {
    const Format& format = format_of(x);
    const Register subnormal = x < std::ldexp(1.0, 1 - format.bias);
    const Register bits = to_bits(select(subnormal, x * std::ldexp(1.0, format.mantissa), x));
    // Counting from the bits of sqrt(1/2) leaves a mantissa between that and sqrt(2).
    const Register power = (bits - to_bits(like(x, std::numbers::sqrt2 / 2))) >> format.mantissa;
    offset = bitcast(bits - (power << format.mantissa), x.dtype()) - 1;
    exponent = convert(convert(power, DType::i32), x.dtype());
    exponent = select(subnormal, exponent - format.mantissa, exponent);
    ratio = offset / (offset + 2);
    Coefficients series;
    for (int i = 0; i <= format.log_degree; ++i) series.push_back(2.0L / ((2 * i) + 3));
    const Register square = ratio * ratio;
    tail = ratio * square;
    tail = tail * horner(square, series);
  }
};

/// erfc z for z >= 0, as a factor and an exponential. The caller gives -z^2, which it may know
/// better than z would tell.
std::pair<Register, Register> erfc_positive(const Register& z, const Register& minus_square) {
  const Format& format = format_of(z);
  // In t = 2 / (2 + z), what is left of erfc without its exponential is nearly a straight line.
  const auto smooth_part = [](long double t) {
    const long double at = (2 / t) - 2;
    return std::erfc(at) * std::exp(at * at) / t;
  };
  const Register t = like(z, 2) / (minimum(z, like(z, format.erfc_limit)) + 2);
  const Register factor =
      t * approximate(t, smooth_part, std::floor(128 / (2 + format.erfc_limit)) / 64, 1,
                      format.erfc_degree);
  return {factor, reduce_exponent(maximum(minus_square, like(z, -format.exp_limit))).value()};
}

}  // namespace

Register abs(const Register& x) { return x.builder->math("absf", {x}); }

Register round(const Register& x) { return x.builder->math("roundeven", {x}); }

Register exp(const Register& x) {
  const double limit = format_of(x).exp_limit;
  return reduce_exponent(minimum(maximum(x, like(x, -limit)), like(x, limit))).value();
}

Register log(const Register& x) {
  const Logarithm parts(x);
  // 2 ratio = offset - offset * ratio, and this way round the division's error hardly counts.
  const Register small =
      fma(parts.exponent, like(x, ln2_low), fma(-parts.offset, parts.ratio, parts.tail));
  const Register ordinary = fma(parts.exponent, like(x, ln2_high), parts.offset + small);
  const Register positive = select(x < INFINITY, ordinary, x);
  return select(0 < x, positive, select(equal(x, 0), like(x, -INFINITY), like(x, NAN)));
}

Register pow(const Register& x, const Register& y) {
  // exp magnifies the error of y log|x|, so that product is carried in two parts.
  const Register base = abs(x);
  const Logarithm parts(base);
  const Register ratio_high = leading_half(parts.ratio);
  const Register offset_high = leading_half(parts.offset);
  Register residue = fma(-ratio_high, offset_high, parts.offset - ratio_high * 2);
  residue = fma(-ratio_high, parts.offset - offset_high, residue);
  const Register ratio_low = residue / (parts.offset + 2);
  const Register whole = parts.exponent * ln2_high;
  const Register small =
      fma(parts.exponent, like(x, ln2_low), fma(ratio_low, like(x, 2), parts.tail));
  const Register log_high = leading_half(whole + ratio_high * 2 + small);
  const Register log_low = whole - log_high + ratio_high * 2 + small;
  const Register y_high = leading_half(y);
  const Register correction = fma(y - y_high, log_high, y * log_low);
  const Register precise = reduce_exponent(y_high * log_high, correction).value();

  const Register rough = y * log(base);
  const Register beyond = select(rough < 0, like(x, 0), rough * INFINITY);
  Register result = select(abs(rough) < format_of(x).exp_limit, precise, beyond);
  result = select(equal(y, 0) | (equal(base, 1) & ~(is_nan(y) & (x < 0))), like(x, 1), result);

  const Register integral = equal(round(y), y);
  const Register odd = integral & ~equal(round(y * 0.5), y * 0.5);
  result = select(odd, with_sign_of(x, result), result);
  return select((x < 0) & (base < INFINITY) & ~integral, like(x, NAN), result);
}

Register tanh(const Register& x) {
  constexpr double saturated = 20;
  const Exponential e = reduce_exponent(minimum(abs(x), like(x, saturated)) * 2);
  const Register scale = e.power_of_two(e.exponent);
  const Register minus_one = fma(e.fraction, scale, scale - 1);
  return with_sign_of(x, minus_one / (minus_one + 2));
}

Register sigmoid(const Register& x) {
  const Register small = exp(-abs(x));
  const Register numerator = select(x < 0, small, like(x, 1));
  return numerator / (small + 1);
}

Register erf(const Register& x) {
  const auto over_x = [](long double square) {
    return std::erf(std::sqrt(square)) / std::sqrt(square);
  };
  constexpr double switch_at = 0.75;
  const Register square = x * x;
  const Register near =
      x * approximate(square, over_x, 0, switch_at * switch_at, format_of(x).erf_degree);
  const auto [factor, exponential] = erfc_positive(abs(x), -square);
  const Register far = with_sign_of(x, fma(-factor, exponential, like(x, 1)));
  return select(abs(x) < switch_at, near, far);
}

Register gelu(const Register& x) {
  const Register z = abs(x) * (std::numbers::sqrt2 / 2);
  const Register half = x * 0.5;
  const auto [factor, exponential] = erfc_positive(z, -half * x);
  // The exponential comes last, so that nothing is subnormal before the result is.
  const Register negative = half * factor * exponential;
  return select(x < 0, negative, half * fma(-factor, exponential, like(x, 2)));
}

}  // namespace turnout::kernels
