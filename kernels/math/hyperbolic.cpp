#include <cmath>
#include <numbers>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

constexpr double saturated = 20;  // beyond this, e^-x is lost beside e^x

Exponential of_magnitude(const Register& x) {
  return reduce_exponent(minimum(abs(x), like(x, format_of(x).exp_limit)));
}

/// Halving comes first, because e^x overflows before sinh and cosh do.
Register halved(const Exponential& e) { return Exponential{e.exponent - 1, e.fraction}.value(); }

/// log(1 + `excess`), where that sum tends to 2x and its formula would overflow for a large x.
Register inverse(const Register& x, const Register& excess) {
  const Register large = large_divisor < x;
  const Register logarithm = log1p(select(large, x, excess));
  return select(large, logarithm + std::numbers::ln2, logarithm);
}

}  // namespace

Register sinh(const Register& x) {
  const Exponential e = of_magnitude(x);
  const Register minus_one = e.minus_one();
  const Register near = (minus_one + minus_one / (minus_one + 1)) * 0.5;
  const Register far = halved(e);
  return with_sign_of(x, select(abs(x) < saturated, near, far));
}

Register cosh(const Register& x) {
  const Register half = halved(of_magnitude(x));
  return half + like(x, 0.25) / minimum(half, like(x, large_divisor));
}

Register tanh(const Register& x) {
  if (x.builder->has_native_exp2(x.dtype())) {
    const auto tail = [](long double square) {
      return ((std::tanh(std::sqrt(square)) / std::sqrt(square)) - 1) / square;
    };
    const Register a = abs(x);
    const Register square = x * x;
    const Register near = fma(a * square, approximate(square, tail, 0, 0.36, 4), a);
    const Register power = x.builder->native_exp2(a * (2 * std::numbers::log2e));
    const Register far =
        fma(x.builder->divide_roughly(like(x, 1), power + 1), like(x, -2), like(x, 1));
    return with_sign_of(x, select(a < 0.6, near, far));
  }
  const Register minus_one = reduce_exponent(minimum(abs(x), like(x, saturated)) * 2).minus_one();
  return with_sign_of(x, x.builder->divide_roughly(minus_one, minus_one + 2));
}

Register asinh(const Register& x) {
  const Register a = abs(x);
  const Register square = a * a;
  return with_sign_of(x, inverse(a, a + square / (x.builder->math("sqrt", {square + 1}) + 1)));
}

Register acosh(const Register& x) {
  const Register above = x - 1;
  const Register root = x.builder->math("sqrt", {fma(above, above, above * 2)});
  const Register result = inverse(x, above + root);
  return select(x < 1, like(x, NAN), result);
}

Register atanh(const Register& x) {
  const Register a = abs(x);
  const Register twice = a * 2;
  const Register inside = log1p(fma(twice, a / (1 - a), twice)) * 0.5;
  const Register outside = select(equal(a, 1), like(x, INFINITY), like(x, NAN));
  return with_sign_of(x, select(a < 1, inside, outside));
}

}  // namespace turnout::kernels
