// The roots, the inverse functions and the hyperbolic tangent follow W. Kahan, "Branch Cuts for
// Complex Elementary Functions". The sign of a zero part chooses the side of a cut.
#include "kernels/math/complex.h"

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace turnout::kernels {
namespace {

using std::numbers::ln2;

Part operator+(Part a, Part b) { return a(Op::add, b); }
Part operator-(Part a, Part b) { return a(Op::subtract, b); }
Part operator*(Part a, Part b) { return a(Op::multiply, b); }
Part operator/(Part a, Part b) { return a(Op::divide, b); }
Part operator<(Part a, Part b) { return a(Op::less, b); }
Part operator&(Part a, Part b) { return a(Op::logical_and, b); }
Part operator|(Part a, Part b) { return a(Op::logical_or, b); }
Part operator-(Part a) { return a(Op::negative); }
Part operator+(Part a, double b) { return a + a.number(b); }
Part operator-(double a, Part b) { return b.number(a) - b; }
Part operator*(Part a, double b) { return a * a.number(b); }
Part operator<(Part a, double b) { return a < a.number(b); }
Part operator<(double a, Part b) { return b.number(a) < b; }
Part is(Part a, double b) { return a(Op::equal, a.number(b)); }
Part magnitude(Part a) { return a(Op::abs); }
/// Infinite or NaN: as an angle, it has no direction.
Part is_lost(Part a) { return (magnitude(a) < INFINITY)(Op::logical_not); }
Part either(Part condition, double a, double b, Part like) {
  return select(condition, like.number(a), like.number(b));
}

/// The constants that depend on the precision.
struct Range {
  double huge;       // a few numbers below it can be added, and their reciprocals are normal
  double large;      // 1 is lost beside it
  double exp_limit;  // exp and cosh are finite up to it
  double flat;       // tanh is 1 beyond it
};

Range range_of(Part like) {
  if (like.dtype() == DType::f32) return {0x1p124, 0x1p26, 88, 10};
  return {0x1p1020, 0x1p55, 709, 20};
}

Pair choose(Part condition, Pair z, Pair w) {
  return {select(condition, z.real, w.real), select(condition, z.imaginary, w.imaginary)};
}
Pair scaled(Pair z, Part factor) { return {z.real * factor, z.imaginary * factor}; }
Pair swapped(Pair z) { return {z.imaginary, z.real}; }
Part is_zero(Pair z) { return is(z.real, 0) & is(z.imaginary, 0); }
Part exceeds(Pair z, double limit) {
  return (limit < magnitude(z.real)) | (limit < magnitude(z.imaginary));
}

Pair product(Pair z, Pair w) {
  return {(z.real * w.real) - (z.imaginary * w.imaginary),
          (z.real * w.imaginary) + (z.imaginary * w.real)};
}

/// Smith's method, which squares nothing, on operands that are scaled so that no sum overflows.
Pair quotient(Pair z, Pair w) {
  const double huge = range_of(z.real).huge;
  const Part lowered = exceeds(z, huge);
  const Part divisor_scale = either(exceeds(w, huge), 0x1p-4, 1, w.real);
  const auto [a, b] = scaled(z, either(lowered, 0x1p-4, 1, z.real));
  const auto [c, d] = scaled(w, divisor_scale);
  // Multiplying both by -i puts the larger part of the divisor first.
  const Part turn = magnitude(c) < magnitude(d);
  const auto [p, q] = choose(turn, {b, -a}, {a, b});
  const auto [larger, smaller] = choose(turn, {d, -c}, {c, d});
  const Part by_zero = is_zero(w);
  const Part ratio = smaller / larger;
  const Part divisor = select(by_zero, magnitude(c), larger + (smaller * ratio));
  const auto [x, y] = choose(by_zero, {a, b}, {p + (q * ratio), q - (p * ratio)});
  return scaled({x / divisor, y / divisor}, select(lowered, divisor_scale * 16, divisor_scale));
}

Pair square_root(Pair z) {
  const Part above_one = exceeds(z, 1);
  const auto [x, y] = scaled(z, either(above_one, 0x1p-2, 0x1p56, z.real));
  const Part larger =
      ((magnitude(x) + x(Op::hypot, y)) * 0.5)(Op::sqrt)*either(above_one, 2, 0x1p-28, z.real);
  const Part height = magnitude(z.imaginary);
  const Part smaller = select(is(larger, 0), larger, height / (larger * 2));
  const Pair root = choose(is(height, INFINITY), {height, height},
                           choose(z.real < 0, {smaller, larger}, {larger, smaller}));
  return {root.real, root.imaginary(Op::copysign, z.imaginary)};
}

/// `length` times (cos, sin) of `angle`, times `rest`. A real result stays real at infinity.
Pair turned(Pair length, Part angle, Part rest) {
  return {length.real * angle(Op::cos) * rest,
          select(is(angle, 0), angle * angle.number(1)(Op::copysign, length.imaginary),
                 length.imaginary * angle(Op::sin) * rest)};
}

/// `real` is exp or exp2. Where it would overflow before the product does, it is applied in halves.
Pair exponential(Op real, Part x, Part angle) {
  const Part halved = range_of(x).exp_limit < x;
  const Part length = select(halved, x * 0.5, x)(real);
  const Part zero = x.number(0);
  const auto [a, b] = turned({length, length}, angle, select(halved, length, x.number(1)));
  return choose(is(x, -INFINITY) & is_lost(angle), {zero, zero},
                {select(is(x, INFINITY) & is_lost(angle), x, a), b});
}

Pair exponential_minus_one(Pair z) {
  const auto [x, y] = z;
  const Pair whole = exponential(Op::exp, x, y);
  const Part half_sine = (y * 0.5)(Op::sin);
  const Part versine = half_sine * half_sine * 2;
  const Part near_zero = (x(Op::expm1) * (1 - versine)) - versine;
  return {select(is_zero(z), x.number(0), select(magnitude(x) < 1, near_zero, whole.real + -1)),
          whole.imaginary};
}

/// log |z|, without overflow, and without losing the digits of a length near 1.
Part log_length(Pair z) {
  const Part x = magnitude(z.real);
  const Part y = magnitude(z.imaginary);
  const auto [larger, smaller] = choose(x < y, {y, x}, {x, y});
  const Part near_one = (0.5 < larger) & (larger < 2);
  const Part ratio = select(is(smaller, 0), smaller, smaller / larger);
  const Part excess =
      select(near_one, ((larger + -1) * (larger + 1)) + (smaller * smaller), ratio * ratio);
  const Part finite = select(near_one, x.number(1), larger)(Op::log) + (excess(Op::log1p) * 0.5);
  return select(is(x, INFINITY) | is(y, INFINITY), x.number(INFINITY), finite);
}

Pair logarithm(Pair z) { return {log_length(z), z.imaginary(Op::atan2, z.real)}; }

Pair logarithm_of_one_plus(Pair z) {
  const auto [x, y] = z;
  const Pair plain = logarithm({x + 1, y});
  return {select(exceeds(z, 0.5), plain.real, ((x * (x + 2)) + (y * y))(Op::log1p) * 0.5),
          plain.imaginary};
}

Pair power(Pair z, Pair w) {
  const Part zero = z.real.number(0);
  const auto [x, y] = product(w, logarithm(z));
  return choose(is_zero(w), {zero.number(1), zero},
                choose(is_zero(z) & (0 < w.real), {zero, zero}, exponential(Op::exp, x, y)));
}

/// sinh or cosh. Far out, both are exp(|x|) / 2, which is applied in halves.
Pair hyperbolic(Op op, Pair z) {
  const auto [x, y] = z;
  const Part far = range_of(x).exp_limit < magnitude(x);
  const Part half = select(far, x * 0.5, x);
  const Part odd = half(Op::sinh);
  const Part even = half(Op::cosh);
  const Pair length = op == Op::sinh ? Pair{odd, even} : Pair{even, odd};
  const auto [a, b] = turned(length, y, select(far, even * 2, x.number(1)));
  // Without an angle, a part of length 0 is still known, and so is an infinite result.
  return {select(is_lost(y) & (is(length.real, 0) | is(magnitude(x), INFINITY)), length.real, a),
          select(is_lost(y) & is(length.imaginary, 0), length.imaginary, b)};
}

Pair hyperbolic_tangent(Pair z) {
  const auto [x, y] = z;
  const Part tangent = y(Op::tan);
  const Part secant_squared = (tangent * tangent) + 1;
  const Part odd = x(Op::sinh);
  const Part divisor = (secant_squared * odd * odd) + 1;
  const Part tail = tangent * 4 / secant_squared * (magnitude(x) * -2)(Op::exp);
  const Part endless = is(magnitude(x), INFINITY);
  return choose(endless | ((range_of(x).flat < magnitude(x)) & (magnitude(y) < INFINITY)),
                {x.number(1)(Op::copysign, x), select(endless, x.number(0)(Op::copysign, y), tail)},
                {select(is(x, 0), x, secant_squared * x(Op::cosh) * odd / divisor),
                 select(is(y, 0), y, tangent / divisor)});
}

/// asin or acos. Far out, they follow from the logarithm of 2z.
Pair inverse_circular(Op op, Pair z) {
  const auto [x, y] = z;
  const auto [a, b] = square_root({1 - x, -y});
  const auto [c, d] = square_root({x + 1, y});
  const Part far = exceeds(z, range_of(x).large);
  const Part height = select(far, log_length(z) + ln2, ((a * d) - (b * c))(Op::asinh));
  const Part above = height(Op::copysign, y);
  // On the imaginary axis the real part is known even if y is NaN.
  if (op == Op::asin)
    return {select(is(x, 0), x, x(Op::atan2, select(far, magnitude(y), (a * c) - (b * d)))), above};
  const auto [run, rise] = choose(far, {x, magnitude(y)}, {c, a});
  return {
      select(is(x, 0), x.number(std::numbers::pi / 2), rise(Op::atan2, run) * either(far, 1, 2, x)),
      -above};
}

Pair inverse_hyperbolic_cosine(Pair z) {
  const auto [angle, height] = inverse_circular(Op::acos, z);
  return {magnitude(height), angle(Op::copysign, z.imaginary)};
}

Pair inverse_hyperbolic_tangent(Pair z) {
  const Part x = magnitude(z.real);
  const Part y = z.imaginary;
  const double large = range_of(x).large;
  const Part distance = ((1 - x) * 0.5)(Op::hypot, y * 0.5);  // half of that to the pole
  const Part width = select(distance < 1 / large, distance(Op::log) * -0.5,
                            (x / distance / distance)(Op::log1p) * 0.25);
  const Part angle = (y * 2)(Op::atan2, ((1 - x) * (x + 1)) - (y * y)) * 0.5;
  return {select(is(distance, INFINITY) | is(x, 0), x.number(0), width)(Op::copysign, z.real),
          select(exceeds(z, large) & (distance(Op::equal, distance) & y(Op::equal, y)),
                 x.number(std::numbers::pi / 2)(Op::copysign, y), angle)};
}

}  // namespace

Part Part::then(Term next) const {
  formula->terms.push_back(std::move(next));
  return {formula, static_cast<int>(formula->terms.size()) - 1};
}

Part Part::number(double value) const {
  return then({.kind = Term::Kind::literal,
               .dtype = dtype(),
               .literal = Array::of_reals(dtype(), {}, {value})});
}

Part Part::cast(DType to) const {
  return to == dtype() ? *this : then({Term::Kind::scalar, to, Op::cast, {term}});
}

Part Part::operator()(Op op) const { return then({Term::Kind::scalar, dtype(), op, {term}}); }

Part Part::operator()(Op op, Part other) const {
  return then(
      {Term::Kind::scalar, info(op).compares ? DType::boolean : dtype(), op, {term, other.term}});
}

Part select(Part condition, Part a, Part b) {
  return a.then({Term::Kind::scalar, a.dtype(), Op::select, {condition.term, a.term, b.term}});
}

Pair apply_complex(Op op, Pair z, Pair w) {
  const auto [x, y] = z;
  switch (op) {
    case Op::negative: return {-x, -y};
    case Op::add:
    case Op::subtract: return {x(op, w.real), y(op, w.imaginary)};
    case Op::multiply: return product(z, w);
    case Op::divide: return quotient(z, w);
    case Op::pow: return power(z, w);
    case Op::sqrt: return square_root(z);
    case Op::exp: return exponential(op, x, y);
    case Op::exp2: return exponential(op, x, y * ln2);
    case Op::expm1: return exponential_minus_one(z);
    case Op::log: return logarithm(z);
    case Op::log2: return scaled(logarithm(z), x.number(std::numbers::log2e));
    case Op::log10: return scaled(logarithm(z), x.number(std::numbers::log10e));
    case Op::log1p: return logarithm_of_one_plus(z);
    case Op::sinh:
    case Op::cosh: return hyperbolic(op, z);
    case Op::tanh: return hyperbolic_tangent(z);
    case Op::asin:
    case Op::acos: return inverse_circular(op, z);
    case Op::acosh: return inverse_hyperbolic_cosine(z);
    case Op::atanh: return inverse_hyperbolic_tangent(z);
    case Op::cos: return hyperbolic(Op::cosh, {-y, x});
    // For an odd function that is real on the real axis, f(iz) / i swaps the parts there and back.
    case Op::sin: return swapped(hyperbolic(Op::sinh, swapped(z)));
    case Op::tan: return swapped(hyperbolic_tangent(swapped(z)));
    case Op::asinh: return swapped(inverse_circular(Op::asin, swapped(z)));
    case Op::atan: return swapped(inverse_hyperbolic_tangent(swapped(z)));
    default: fail(ErrorCode::internal, "{} is not defined on complex numbers", info(op).name);
  }
}

}  // namespace turnout::kernels
