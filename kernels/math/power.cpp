#include <cmath>
#include <numbers>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {

namespace {

Register pow_of_anything(const Register& x, const Register& y) {
  const Register base = abs(x);
  const auto [product, correction] = times_log(y, base, true);
  const Register precise = reduce_exponent(product, correction).value();

  const Register rough = y * log(base);
  const Register beyond = select(rough < 0, like(x, 0), rough * INFINITY);
  Register result = select(abs(rough) < format_of(x).exp_limit, precise, beyond);
  result = select(equal(y, 0) | (equal(base, 1) & ~(is_nan(y) & (x < 0))), like(x, 1), result);

  const Register integral = equal(round(y), y);
  const Register odd = integral & ~equal(round(y * 0.5), y * 0.5);
  result = select(odd, with_sign_of(x, result), result);
  return select((x < 0) & (base < INFINITY) & ~integral, like(x, NAN), result);
}

}  // namespace

// exp magnifies the error of y log|x|, so that product is carried in two parts.
Register pow(const Register& x, const Register& y) {
  const Format& format = format_of(x);
  const auto [product, correction] = times_log(y, x, false);
  const Register is_normal = (like(x, std::ldexp(1.0, 1 - format.bias)) <= x) & (x < INFINITY);
  const Register in_range = abs(product + correction) < (format.bias - 3) * std::numbers::ln2;
  const Register vanishes = equal(to_bits(x), 0) & (0 < y);
  return rarely(~((is_normal & in_range) | vanishes),
                select(vanishes, x, exp_in_range(product, correction)),
                [&] { return pow_of_anything(pin(x), pin(y)); });
}

Register sqrt(const Register& x) { return x.builder->math("sqrt", {x}); }

Register cbrt(const Register& x) {
  // The logarithm magnifies its own error, which one step of Newton's method removes.
  const Register size = abs(x);
  const Register rough = exp2(log2(size) * (1.0 / 3));
  const Register root = fma((size / (rough * rough)) - rough, like(x, 1.0 / 3), rough);
  return select(equal(size, 0) | equal(size, INFINITY), x, copysign(root, x));
}

Register hypot(const Register& x, const Register& y) {
  // A power of two moves the operands to where their squares neither overflow nor vanish.
  const double edge = by_width(x, 0x1p45, 0x1p365);
  const Register a = abs(x);
  const Register b = abs(y);
  const Register larger = select(a < b, b, a);
  const auto scale = [&](double if_large) {
    const Register unless_large = select(larger < 1 / edge, like(x, 1 / if_large), like(x, 1));
    return select(edge < larger, like(x, if_large), unless_large);
  };
  const Register inward = scale(1 / (edge * edge));
  const Register u = a * inward;
  const Register v = b * inward;
  const Register root = x.builder->math("sqrt", {fma(u, u, v * v)});
  const Register length = root * scale(edge * edge);
  return select(equal(a, INFINITY) | equal(b, INFINITY), like(x, INFINITY), length);
}

}  // namespace turnout::kernels
