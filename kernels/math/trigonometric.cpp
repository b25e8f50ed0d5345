#include <cmath>
#include <numbers>

#include "kernels/arithmetic.h"
#include "kernels/math/angle.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

constexpr long double pi = std::numbers::pi_v<long double>;
constexpr double largest_square = 0.625;  // of the rest of an angle

/// The sum of (-square)^k / (first + 2k)!: a sine or cosine without its first terms.
template <int first>
long double series_from(long double square) {
  long double sum = 1;
  for (int n = first + 24; n > first; n -= 2) sum = 1 - (sum * square / (n * (n - 1)));
  return sum / std::tgamma(first + 1.0L);
}

Register small_sine(const Register& x) {
  const Register square = x * x;
  const Register tail = approximate(square, series_from<3>, 0, largest_square, by_width(x, 2, 5));
  return fma(-x * square, tail, x);
}

Register small_cosine(const Register& x) {
  const Register square = x * x;
  const Register tail = approximate(square, series_from<4>, 0, largest_square, by_width(x, 2, 5));
  const Register slope = fma(square, tail, like(x, -0.5));
  return fma(square, slope, like(x, 1));
}

Register is_even(const Register& n) { return equal(n & like(n, 1), 0); }

/// Negates `x` where the sign bit of the integer `bits` is set.
Register negate_by(const Register& bits, const Register& x) {
  const Register sign = sign_bit(bitcast(bits, x.dtype()));
  return bitcast(to_bits(x) ^ sign, x.dtype());
}

/// sin(x + `quadrants` pi/2) for x >= 0. With exact products, an f32 is reduced by half turns, and
/// one polynomial serves them all.
Register shifted_sine(const Register& x, int quadrants) {
  const auto in_general = [&](const Register& angle) {
    const auto [quadrant, rest] = reduce_radians(angle);
    return sin(Angle{quadrant + quadrants, rest});
  };
  if (x.dtype() != DType::f32 || !x.builder->fuses_multiply_add()) return in_general(x);

  const Register shift = rounding_shift(x);
  const Register inverse = like(x, std::numbers::inv_pi);
  const Register shifted =
      quadrants == 0 ? fma(x, inverse, shift) : fma(x, inverse, like(x, 0.5)) + shift;
  const Register turns = quadrants == 0 ? shifted - shift : (shifted - shift) - 0.5;
  Register rest = x;
  for (const double piece : {double{std::numbers::pi_v<float>}, -0x1.777a5cp-24, -0x1.ee59dap-49})
    rest = fma(turns, like(x, -piece), rest);
  const Register square = rest * rest;
  const Register sine = fma(-rest * square, approximate(square, series_from<3>, 0, 2.5, 4), rest);
  return rarely(0x1p13 < x, negate_by(to_bits(shifted) << 31, sine),
                [&] { return in_general(pin(x)); });
}

/// `angle` - `x`, without the error of rounding the constant.
Register subtract_from(long double angle, const Register& x) {
  const auto [high, low] = split_constant(x, angle);
  return (high - x) + low;
}

/// asin |x| below 1/2. From there on it is acos |x| / 2, by the half-angle formula.
Register folded_arcsine(const Register& x) {
  const auto tail = [](long double square) {
    return ((std::asin(std::sqrt(square)) / std::sqrt(square)) - 1) / square;
  };
  const Register a = abs(x);
  const Register near = a < 0.5;
  const Register half_gap = (1 - a) * 0.5;
  const Register square = select(near, a * a, half_gap);
  const Register root = select(near, a, x.builder->math("sqrt", {half_gap}));
  const Register series = approximate(square, tail, 0, 0.25, by_width(x, 5, 12));
  const Register angle = fma(root * square, series, root);
  return select(1 < a, like(x, NAN), angle);
}

/// The arctangent of `ratio` in [0, 1], or where `inverted` of its reciprocal.
Register arctangent(const Register& ratio, const Register& inverted) {
  const auto tail = [](long double square) {
    return ((std::atan(std::sqrt(square)) / std::sqrt(square)) - 1) / square;
  };
  const Register square = ratio * ratio;
  const Register series = approximate(square, tail, 0, 1, by_width(ratio, 9, 20));
  const Register angle = fma(ratio * square, series, ratio);
  return select(inverted, subtract_from(pi / 2, angle), angle);
}

}  // namespace

Register sin(const Angle& angle) {
  const Register sine = small_sine(angle.rest);
  const Register cosine = small_cosine(angle.rest);
  const Register in_half_turn = select(is_even(angle.quadrant), sine, cosine);
  return negate_by(angle.quadrant << ((8 * byte_width(sine.dtype())) - 2), in_half_turn);
}

Register sin(const Register& x) {
  const Register of_magnitude = shifted_sine(abs(x), 0);
  return negate_by(to_bits(x), of_magnitude);
}

Register cos(const Register& x) { return shifted_sine(abs(x), 1); }

Register tan(const Register& x) {
  const Angle angle = reduce_radians(abs(x));
  const Register sine = small_sine(angle.rest);
  const Register cosine = small_cosine(angle.rest);
  const Register even = is_even(angle.quadrant);
  const Register numerator = select(even, sine, -cosine);
  const Register of_magnitude = numerator / select(even, cosine, sine);
  return negate_by(to_bits(x), of_magnitude);
}

Register asin(const Register& x) {
  const Register folded = folded_arcsine(x);
  const Register far = subtract_from(pi / 2, folded * 2);
  return with_sign_of(x, select(abs(x) < 0.5, folded, far));
}

Register acos(const Register& x) {
  const Register folded = folded_arcsine(x);
  const Register near = subtract_from(pi / 2, with_sign_of(x, folded));
  const Register twice = folded * 2;
  const Register opposite = subtract_from(pi, twice);
  const Register far = select(x < 0, opposite, twice);
  return select(abs(x) < 0.5, near, far);
}

Register atan(const Register& x) {
  const Register a = abs(x);
  const Register steep = 1 < a;
  const Register reciprocal = like(x, 1) / minimum(a, like(x, large_divisor));
  return with_sign_of(x, arctangent(select(steep, reciprocal, a), steep));
}

Register atan2(const Register& y, const Register& x) {
  const Register rise = abs(y);
  const Register run = abs(x);
  const Register smaller = minimum(rise, run);
  const Register larger = maximum(rise, run);
  const Register scale = select(large_divisor < larger, like(x, 0x1p-8), like(x, 1));
  const Register numerator = smaller * scale;
  Register ratio = numerator / (larger * scale);
  ratio = select(equal(larger, INFINITY), like(x, 0), ratio);
  ratio = select(equal(smaller, larger), like(x, 1), ratio);
  ratio = select(equal(smaller, 0), smaller, ratio);
  const Register angle = arctangent(ratio, run < rise);
  const Register opposite = subtract_from(pi, angle);
  return with_sign_of(y, select(to_bits(x) < 0, opposite, angle));
}

}  // namespace turnout::kernels
