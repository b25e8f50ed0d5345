#include "planner/audit/exact.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace turnout::audit {
namespace {

using Real = long double;

Real digamma(Real x) {
  constexpr Real pi = std::numbers::pi_v<Real>;
  if (x == 0) return -1 / x;
  if (x < 0)
    return x == std::floor(x) ? NAN : digamma(1 - x) - (pi / std::tan(pi * (x - std::round(x))));
  if (x < 32) return digamma(x + 1) - (1 / x);
  Real series = 0;
  for (const int divisor : {132, -240, 252, -120, 12})
    series = (series + (1.0L / divisor)) / (x * x);
  return std::log(x) - (0.5L / x) - series;
}

struct Function {
  Op op;
  Real (*exact)(Real, Real);
};

constexpr auto functions = std::to_array<Function>({
    {Op::exp, [](Real x, Real) { return std::exp(x); }},
    {Op::exp2, [](Real x, Real) { return std::exp2(x); }},
    {Op::expm1, [](Real x, Real) { return std::expm1(x); }},
    {Op::log, [](Real x, Real) { return std::log(x); }},
    {Op::log2, [](Real x, Real) { return std::log2(x); }},
    {Op::log10, [](Real x, Real) { return std::log10(x); }},
    {Op::log1p, [](Real x, Real) { return std::log1p(x); }},
    {Op::sqrt, [](Real x, Real) { return std::sqrt(x); }},
    {Op::sin, [](Real x, Real) { return std::sin(x); }},
    {Op::cos, [](Real x, Real) { return std::cos(x); }},
    {Op::tan, [](Real x, Real) { return std::tan(x); }},
    {Op::asin, [](Real x, Real) { return std::asin(x); }},
    {Op::acos, [](Real x, Real) { return std::acos(x); }},
    {Op::atan, [](Real x, Real) { return std::atan(x); }},
    {Op::sinh, [](Real x, Real) { return std::sinh(x); }},
    {Op::cosh, [](Real x, Real) { return std::cosh(x); }},
    {Op::tanh, [](Real x, Real) { return std::tanh(x); }},
    {Op::asinh, [](Real x, Real) { return std::asinh(x); }},
    {Op::acosh, [](Real x, Real) { return std::acosh(x); }},
    {Op::atanh, [](Real x, Real) { return std::atanh(x); }},
    {Op::erf, [](Real x, Real) { return std::erf(x); }},
    {Op::erfc, [](Real x, Real) { return std::erfc(x); }},
    {Op::lgamma, [](Real x, Real) { return std::lgamma(x); }},
    {Op::gamma, [](Real x, Real) { return std::tgamma(x); }},
    {Op::digamma, [](Real x, Real) { return digamma(x); }},
    {Op::sigmoid, [](Real x, Real) { return 1 / (1 + std::exp(-x)); }},
    {Op::gelu, [](Real x, Real) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Real>); }},
    {Op::trunc, [](Real x, Real) { return std::trunc(x); }},
    {Op::copysign, [](Real x, Real y) { return std::copysign(x, y); }},
    {Op::remainder, [](Real x, Real y) { return std::fmod(x, y); }},
    {Op::hypot, [](Real x, Real y) { return std::hypot(x, y); }},
    {Op::atan2, [](Real x, Real y) { return std::atan2(x, y); }},
    {Op::pow, [](Real x, Real y) { return std::pow(x, y); }},
});

}  // namespace

bool has_exact_function(Op op) { return std::ranges::count(functions, op, &Function::op) != 0; }

Real exact_function(Op op, Real x, Real y) {
  return std::ranges::find(functions, op, &Function::op)->exact(x, y);
}

Real error_scale(Op op, Real x, Real exact) {
  const Real magnitude = std::abs(exact);
  // Near a zero that is the difference of two terms, an error counts in units of such a term.
  if (op == Op::lgamma && x < 0) return std::max(magnitude, 1 + std::lgamma(1 - x));
  if (op == Op::digamma) return std::max(magnitude, x < 0 ? 2 + std::log(1 - x) : 1.0L / 64);
  return magnitude;
}

Real error_growth(Op op, Real x, Real exact) {
  // These two magnify a rounding of their argument.
  if (op == Op::gelu && x < -1) return x * x;
  if (op == Op::pow && std::isnormal(exact)) return 1 + (std::abs(std::log(std::abs(exact))) / 64);
  return 1;
}

}  // namespace turnout::audit
