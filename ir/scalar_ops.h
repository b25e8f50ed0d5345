// Every scalar operation, a row each. Op, its table, the reference interpreter, the audit's exact
// values, the tests of accuracy and the declarations in kernels/math/functions.h follow from these.
//
//   traits   `real_only`, `also_complex`, and `compares` for a result of bool
//   cost     arithmetic instructions for each element, roughly
//   ulps     the bound on a kernel's error, in units in the last place
//   meaning  of x and y, which are of the type Real: double for the reference, and long double for
//            the exact value
#pragma once

// clang-format off
/// Functions of one float: name, traits, cost, ulps, meaning.
#define TURNOUT_UNARY_MATH(X) \
  X(sqrt,    also_complex,   6, 2, std::sqrt(x)) \
  X(cbrt,    real_only,     56, 2, std::cbrt(x)) \
  X(exp,     also_complex,  16, 2, std::exp(x)) \
  X(exp2,    also_complex,  16, 2, std::exp2(x)) \
  X(expm1,   also_complex,  24, 3, std::expm1(x)) \
  X(log,     also_complex,  30, 2, std::log(x)) \
  X(log2,    also_complex,  34, 2, std::log2(x)) \
  X(log10,   also_complex,  34, 2, std::log10(x)) \
  X(log1p,   also_complex,  40, 2, std::log1p(x)) \
  X(sin,     also_complex,  32, 2, std::sin(x)) \
  X(cos,     also_complex,  32, 2, std::cos(x)) \
  X(tan,     also_complex,  38, 4, std::tan(x)) \
  X(asin,    also_complex,  26, 3, std::asin(x)) \
  X(acos,    also_complex,  26, 2, std::acos(x)) \
  X(atan,    also_complex,  28, 2, std::atan(x)) \
  X(sinh,    also_complex,  36, 4, std::sinh(x)) \
  X(cosh,    also_complex,  28, 3, std::cosh(x)) \
  X(tanh,    also_complex,  24, 4, std::tanh(x)) \
  X(asinh,   also_complex,  64, 3, std::asinh(x)) \
  X(acosh,   also_complex,  60, 3, std::acosh(x)) \
  X(atanh,   also_complex,  50, 3, std::atanh(x)) \
  X(erf,     real_only,     36, 4, std::erf(x)) \
  X(erfc,    real_only,     44, 4, std::erfc(x)) \
  X(sigmoid, real_only,     24, 4, x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x))) \
  X(gelu,    real_only,     36, 8, x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Real>)) \
  X(gamma,   real_only,    200, 6, std::tgamma(x)) \
  X(lgamma,  real_only,    200, 4, std::lgamma(x)) \
  X(digamma, real_only,    160, 4, digamma(x)) \
  X(trunc,   real_only,      1, 0, std::trunc(x))

/// Functions of two floats, with the same columns.
#define TURNOUT_BINARY_MATH(X) \
  X(copysign, real_only,  2, 0, std::copysign(x, y)) \
  X(hypot,    real_only, 20, 2, std::hypot(x, y)) \
  X(atan2,    real_only, 40, 3, std::atan2(x, y))

/// The rest: name, operands, their types, traits, cost, ulps, meaning on floats, and meaning on
/// integers. There a and b are uint64_t, which wraps around, and i and j the same as int64_t.
/// Casts, `select` and the parts of complex numbers have their meaning in the interpreter.
#define TURNOUT_OTHER_SCALARS(X) \
  X(negative,    1, numbers,  also_complex,   1, none, -x, -a) \
  X(abs,         1, numbers,  also_complex,   1, none, std::abs(x), is_signed && i < 0 ? -a : a) \
  X(floor,       1, floats,   real_only,      1, none, std::floor(x), none) \
  X(ceil,        1, floats,   real_only,      1, none, std::ceil(x), none) \
  X(round,       1, floats,   real_only,      1, none, std::nearbyint(x), none) \
  X(logical_not, 1, booleans, real_only,      1, none, none, a ^ 1U) \
  X(bitwise_not, 1, integers, real_only,      1, none, none, ~a) \
  X(add,         2, numbers,  also_complex,   1, none, x + y, a + b) \
  X(subtract,    2, numbers,  also_complex,   1, none, x - y, a - b) \
  X(multiply,    2, numbers,  also_complex,   1, none, x * y, a * b) \
  X(divide,      2, numbers,  also_complex,   6, none, x / y, quotient(is_signed, a, b)) \
  X(remainder,   2, numbers,  real_only,     20,    0, std::fmod(x, y), b == 0 ? 0 : a - (b * quotient(is_signed, a, b))) \
  X(pow,         2, numbers,  also_complex, 100,    4, std::pow(x, y), is_signed && j < 0 && i != 1 && i != -1 ? 0 : power(a, b)) \
  X(minimum,     2, real,     real_only,      2, none, std::isnan(x) || x < y ? x : y, is_less ? a : b) \
  X(maximum,     2, real,     real_only,      2, none, std::isnan(x) || x > y ? x : y, is_less ? b : a) \
  X(bitwise_and, 2, integers, real_only,      1, none, none, a & b) \
  X(bitwise_or,  2, integers, real_only,      1, none, none, a | b) \
  X(bitwise_xor, 2, integers, real_only,      1, none, none, a ^ b) \
  X(shift_left,  2, integers, real_only,      3, none, none, b < 64 ? a << b : 0) \
  X(shift_right, 2, integers, real_only,      3, none, none, is_signed ? i >> (b < 64 ? b : 63) : (b < 64 ? a >> b : 0)) \
  X(equal,       2, real,     also_complex | compares, 1, none, x == y, a == b) \
  X(less,        2, numbers,  compares,       1, none, x < y, is_less) \
  X(less_equal,  2, numbers,  compares,       1, none, x <= y, is_less || a == b) \
  X(logical_and, 2, booleans, real_only,      1, none, none, a & b) \
  X(logical_or,  2, booleans, real_only,      1, none, none, a | b) \
  X(select,      3, any,      real_only,      1, none, none, none) \
  X(cast,        1, any,      real_only,      1, none, none, none) \
  X(bitcast,     1, numbers,  real_only,      1, none, none, none) \
  X(real,        1, pairs,    also_complex,   1, none, none, none) \
  X(imag,        1, pairs,    also_complex,   1, none, none, none) \
  X(complex,     2, numbers,  real_only,      1, none, none, none)
// clang-format on
