#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

/// Beyond this, erfc is zero.
double erfc_limit(const Register& z) { return by_width(z, 10.1, 27.3); }

/// In t = 2 / (2 + z), what is left of erfc without its exponential is nearly a straight line.
/// This is that over t.
Register smooth_part(const Register& t, int degree) {
  const auto exact = [](long double at) {
    const long double z = (2 / at) - 2;
    return std::erfc(z) * std::exp(z * z) / at;
  };
  return approximate(t, exact, std::floor(128 / (2 + erfc_limit(t))) / 64, 1, degree);
}

/// erfc z for z >= 0, as a factor and an exponential. The caller gives -z^2, which it may know
/// better than z would tell.
std::pair<Register, Register> erfc_positive(const Register& z, const Register& minus_square) {
  const Register t = like(z, 2) / (minimum(z, like(z, erfc_limit(z))) + 2);
  return {t * smooth_part(t, by_width(t, 10, 23)),
          reduce_exponent(maximum(minus_square, like(z, -format_of(z).exp_limit))).value()};
}

}  // namespace

Register erf(const Register& x) {
  const auto over_x = [](long double square) {
    return std::erf(std::sqrt(square)) / std::sqrt(square);
  };
  constexpr double switch_at = 0.75;
  const Register square = x * x;
  const Register near =
      x * approximate(square, over_x, 0, switch_at * switch_at, by_width(x, 5, 10));
  const auto [factor, exponential] = erfc_positive(abs(x), -square);
  const Register far = with_sign_of(x, fma(-factor, exponential, like(x, 1)));
  return select(abs(x) < switch_at, near, far);
}

Register erfc(const Register& x) {
  // exp magnifies the error of z^2, and the smooth part that of t, so both come in two parts.
  const Register z = minimum(abs(x), like(x, erfc_limit(x)));
  const Register high = leading_half(z);
  const Register low = high - z;
  const Register correction = low * (high + z);
  const Exponential e = reduce_exponent(-high * high, correction);
  const Register t = like(z, 2) / (z + 2);
  const Register t_high = leading_half(t);
  const Register residue = fma(t_high, low, fma(-t_high, high, 2 - t_high * 2));
  const Register t_low = residue * (t * 0.5);
  const Register smooth = smooth_part(t_high + t_low, by_width(t, 11, 25));
  const Register positive = e.times(fma(t_high, smooth, t_low * smooth));
  return select(x < 0, 2 - positive, positive);
}

Register gelu(const Register& x) {
  const Register z = abs(x) * (std::numbers::sqrt2 / 2);
  const Register half = x * 0.5;
  const auto [factor, exponential] = erfc_positive(z, -half * x);
  // The exponential comes last, so that nothing is subnormal before the result is.
  const Register negative = half * factor * exponential;
  return select(x < 0, negative, half * fma(-factor, exponential, like(x, 2)));
}

Register gelu_for_halves(const Register& x) {
  if (!x.builder->has_rough_exp2()) return gelu(x);
  // The lower tail of the normal distribution, times 2^8 so that it outlasts the result.
  const auto logarithm = [](long double z) {
    return std::log2(std::erfc(z / std::numbers::sqrt2_v<long double>)) + 7;
  };
  constexpr double vanishes = 14;
  const Register z = x.builder->math("absf", {x});
  const Register tail = x.builder->native_exp2(
      select(z < vanishes, approximate(z, logarithm, 0, vanishes, 8), like(z, -INFINITY)));
  return select(x < 0, x * tail * 0x1p-8, x * fma(tail, like(x, -0x1p-8), like(x, 1)));
}

}  // namespace turnout::kernels
