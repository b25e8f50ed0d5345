// Near zero the recurrence leads to a polynomial. Further out it is Stirling's series, reflected
// for a negative argument.
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/math/angle.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

constexpr int series_from = 8;
constexpr double pi = std::numbers::pi;

// The positive zero of digamma, as the nearest double and what that leaves.
constexpr double root_high = 1.4616321449683622;
constexpr double root_low = 9.549995429965697e-17;

/// The sum of B(2k) / `divisor`(2k) * square^(k - 1) from k = 1, with Bernoulli's numbers B.
Register bernoulli_series(const Register& square, int (*divisor)(int)) {
  std::vector<long double> over_factorial = {1};
  Coefficients series;
  for (int n = 1; n <= by_width(square, 6, 18); ++n) {
    long double sum = 0;
    for (int i = 0; i < n; ++i) sum -= over_factorial[i] / std::tgamma(n + 2.0L - i);
    over_factorial.push_back(sum);
    if (n % 2 == 0) series.push_back(sum * std::tgamma(n + 1.0L) / divisor(n));
  }
  return horner(square, series);
}

Register reciprocal(const Register& z) { return like(z, 1) / minimum(z, like(z, large_divisor)); }

/// lgamma z - ((z - 1/2) log z - z + log(2 pi) / 2).
Register stirling_tail(const Register& z) {
  const Register small = reciprocal(z);
  return small * bernoulli_series(small * small, [](int n) { return n * (n - 1); });
}

Register is_pole(const Register& x) {
  const Register whole = equal(round(x), x);
  return whole & (x <= like(x, 0));
}

/// For |x| < `series_from`: gamma x is e^logarithm times the product, or where `divides` over it.
struct Recurrence {
  Register logarithm, product, divides;

  explicit Recurrence(const Register& x) {
    const auto over_offset = [](long double offset) {
      const long double at = 2 + offset;
      return std::log(std::tgamma(at)) / (at - 2);
    };
    // An interval that leans to the left keeps the two terms of lgamma from cancelling.
    const Register n = x.builder->math("ceil", {x - 0.25});
    const Register offset = x - n;
    logarithm = offset * approximate(offset, over_offset, -0.75, 0.25, by_width(x, 9, 19));
    divides = n < 2;
    const Register count = abs(n - 2);
    const Register first = select(divides, x, x - 1);
    const Register direction = select(divides, like(x, 1), like(x, -1));
    product = select(0 < count, first, like(x, 1));
    for (int i = 1; i < series_from + 2; ++i) {
      const Register longer = product * fma(direction, like(x, i), first);
      product = select(i < count, longer, product);
    }
  }
};

/// digamma x / (x - root), as the sum of 1 / ((x + k)(root + k)), in which nothing cancels.
long double digamma_slope(long double x) {
  constexpr int terms = 4096;
  const long double root = static_cast<long double>(root_high) + root_low;
  const long double a = x + terms;
  const long double b = root + terms;
  long double sum = (std::log1p((x - root) / b) / (x - root)) + (1 / (2 * a * b)) +
                    ((a + b) / (12 * a * a * b * b));
  for (int k = terms - 1; k >= 0; --k) sum += 1 / ((x + k) * (root + k));
  return sum;
}

Register digamma_positive(const Register& z) {
  const Register steps = z.builder->math("floor", {z}) - 1;
  const Register reduced = z - steps;
  const auto [high, low] = split_constant(z, root_high);
  const Register from_root = reduced - high - (low + root_low);
  const Register at_reduced =
      from_root * approximate(reduced, digamma_slope, 1, 2, by_width(z, 10, 22));
  const Register below_one = z < 1;
  Register sum = like(z, 0);
  for (int i = series_from - 3; i > 0; --i) {
    const Register longer = sum + like(z, 1) / (reduced + i);
    sum = select(i < steps, longer, sum);
  }
  const Register first = like(z, 1) / select(below_one, -z, reduced);
  const Register near = select(equal(steps, 0), at_reduced, at_reduced + first + sum);

  const Register small = reciprocal(z);
  const Register series = bernoulli_series(small * small, [](int n) { return n; });
  const Register tail = small * fma(small, series, like(z, 0.5));
  const Register far = log(z) - tail;
  return select(z < series_from, near, far);
}

/// pi / tan(pi x), as its nearest pole and a smooth rest.
Register pi_cotangent(const Register& x) {
  const auto smooth = [](long double square) {
    constexpr long double half_turn = std::numbers::pi_v<long double>;
    const long double at = std::sqrt(square);
    return ((half_turn / std::tan(half_turn * at)) - (1 / at)) / at;
  };
  const Register offset = x - round(x);
  const Register rest = approximate(offset * offset, smooth, 0, 0.25, by_width(x, 6, 13));
  return fma(offset, rest, like(x, 1) / offset);
}

}  // namespace

Register gamma(const Register& x) {
  const Recurrence near(x);
  const Register is_near = abs(x) < series_from;
  const Register negative = x < 0;

  // exp magnifies the error of (z - 1/2) log z - z, so that is carried in two parts.
  const Register z = minimum(abs(x), like(x, by_width(x, 42, 190)));  // beyond, it is 0 or infinite
  const auto [log_high, log_low] = precise_log(z);
  const Register power = z - 0.5;
  const Register power_high = leading_half(power);
  const Register product = power_high * log_high;
  const Register high = product - z;
  Register low = product - high - z;
  low = low + stirling_tail(z);
  low = fma(power, log_low, low);
  low = fma(power - power_high, log_high, low);
  const Register sign = select(negative, like(x, -1), like(x, 1));
  const Register exponent = select(is_near, near.logarithm, high * sign);
  const Register correction = low * sign;
  const Exponential e = reduce_exponent(exponent, select(is_near, like(x, 0), correction));

  const Register sine = z * sin(reduce_half_turns(x));
  const Register divisor = select(is_near, near.product, sine);
  const Register quotient = select(is_near, like(x, 1), like(x, std::sqrt(pi / 2))) / divisor;
  const Register multiplier = select(is_near, near.product, like(x, std::sqrt(2 * pi)));
  const Register factor = select(near.divides, quotient, multiplier);
  // An infinite factor would meet a fraction of zero or of the other sign.
  const Register ordinary = e.times(factor);
  const Register result = select(abs(factor) < INFINITY, ordinary, factor);
  const Register infinite = with_sign_of(x, like(x, INFINITY));
  const Register at_pole = select(negative, like(x, NAN), infinite);
  return select(is_pole(x), at_pole, result);
}

Register lgamma(const Register& x) {
  const Recurrence near(x);
  const Register z = abs(x);
  const Register is_near = z < series_from;
  const Register sine = z * sin(reduce_half_turns(x)) * std::numbers::inv_pi;
  const Register of_factor = log(abs(select(is_near, near.product, sine)));
  const Register near_result = near.logarithm + select(near.divides, -of_factor, of_factor);

  const Register tail = stirling_tail(z) + ((std::log(2 * pi) - 1) / 2);
  const Register log_less_one = log(z) - 1;
  const Register positive = fma(z - 0.5, log_less_one, tail);
  const Register reflected = -positive - of_factor;
  const Register result = select(is_near, near_result, select(x < 0, reflected, positive));
  return select(is_pole(x), like(x, INFINITY), result);
}

Register digamma(const Register& x) {
  const Register negative = x < 0;
  const Register positive = digamma_positive(select(negative, 1 - x, x));
  const Register result = select(negative, positive - pi_cotangent(x), positive);
  const Register infinite = -with_sign_of(x, like(x, INFINITY));
  const Register at_pole = select(negative, like(x, NAN), infinite);
  return select(is_pole(x), at_pole, result);
}

}  // namespace turnout::kernels
