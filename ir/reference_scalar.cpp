#include "ir/reference_scalar.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ir/reference_complex.h"

namespace turnout::reference {
namespace {

double digamma(double x) {
  constexpr double pi = std::numbers::pi;
  if (x == 0) return -1 / x;
  if (x < 0) {
    const double offset = x - std::nearbyint(x);
    return offset == 0 || std::isinf(x) ? NAN : digamma(1 - x) - (pi / std::tan(pi * offset));
  }
  // The recurrence climbs to where a few terms of the asymptotic series are enough.
  long double sum = 0;
  long double z = x;
  while (z < 100) sum -= 1 / z++;
  const long double w = 1 / (z * z);
  return static_cast<double>(sum + std::log(z) - (0.5L / z) - (w / 12) + (w * w / 120) -
                             (w * w * w / 252));
}

double on_reals(Op op, double a, double b) {
  switch (op) {
    case Op::negative: return -a;
    case Op::abs: return std::abs(a);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::round: return std::nearbyint(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Op::gelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2);
    case Op::trunc: return std::trunc(a);
    case Op::exp2: return std::exp2(a);
    case Op::expm1: return std::expm1(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::log1p: return std::log1p(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erfc: return std::erfc(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::lgamma: return std::lgamma(a);
    case Op::gamma: return std::tgamma(a);
    case Op::digamma: return digamma(a);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::remainder: return std::fmod(a, b);
    case Op::copysign: return std::copysign(a, b);
    case Op::hypot: return std::hypot(a, b);
    case Op::atan2: return std::atan2(a, b);
    case Op::pow: return std::pow(a, b);
    case Op::minimum: return std::isnan(a) || a < b ? a : b;
    case Op::maximum: return std::isnan(a) || a > b ? a : b;
    default: fail(ErrorCode::internal, "{} is not defined on floats", info(op).name);
  }
}

/// In unsigned arithmetic, which wraps around.
uint64_t on_integers(Op op, bool is_signed, uint64_t a, uint64_t b) {
  const auto x = static_cast<int64_t>(a);
  const auto y = static_cast<int64_t>(b);
  const bool less = is_signed ? x < y : a < b;
  switch (op) {
    case Op::negative: return -a;
    case Op::abs: return is_signed && x < 0 ? -a : a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide:
      if (b == 0) return 0;
      if (!is_signed) return a / b;
      return y == -1 ? -a : x / y;
    case Op::remainder: return b == 0 ? 0 : a - (b * on_integers(Op::divide, is_signed, a, b));
    case Op::pow: {
      if (is_signed && y < 0 && x != 1 && x != -1) return 0;
      const uint64_t rest = b < 2 ? 1 : on_integers(op, false, a * a, b / 2);
      return b % 2 == 0 ? rest : a * rest;
    }
    case Op::minimum: return less ? a : b;
    case Op::maximum: return less ? b : a;
    case Op::equal: return a == b ? 1 : 0;
    case Op::less: return less ? 1 : 0;
    case Op::less_equal: return less || a == b ? 1 : 0;
    case Op::logical_not: return a ^ 1U;
    case Op::bitwise_not: return ~a;
    case Op::bitwise_xor: return a ^ b;
    case Op::shift_left: return b < 64 ? a << b : 0;
    case Op::shift_right:
      if (is_signed) return x >> (b < 64 ? b : 63);
      return b < 64 ? a >> b : 0;
    case Op::bitwise_and:
    case Op::logical_and: return a & b;
    case Op::bitwise_or:
    case Op::logical_or: return a | b;
    default: fail(ErrorCode::internal, "{} is not defined on integers", info(op).name);
  }
}

}  // namespace

Cell Cell::pair(Cell first, Cell second) {
  first.imaginary_bits = second.integer;
  return first;
}

Cell read(const Array& array, int64_t position) {
  if (is_pair(array.dtype())) {
    const Array parts = array.parts();
    return Cell::pair(read(parts, 2 * position), read(parts, (2 * position) + 1));
  }
  if (is_float8(array.dtype()))
    return {.integer = static_cast<int>(array.bytes().data()[position])};
  if (is_float(array.dtype()) || is_quantized(array.dtype())) return {.real = array.real(position)};
  return {.integer = array.integer(position)};
}

void write(Array& array, int64_t position, Cell cell) {
  if (is_pair(array.dtype())) {
    Array parts = array.parts();
    write(parts, 2 * position, cell);
    write(parts, (2 * position) + 1, cell.imaginary());
  } else if (is_float8(array.dtype())) {
    array.bytes().data()[position] = static_cast<std::byte>(cell.integer);
  } else if (is_float(array.dtype())) {
    array.set_real(position, cell.real);
  } else {
    array.set_integer(position, cell.integer);
  }
}

Cell apply(Op op, DType dtype, Cell a, Cell b) {
  if (op == Op::real) return a;
  if (op == Op::imag) return a.imaginary();
  if (op == Op::complex) return Cell::pair(a, b);
  if (is_complex(dtype)) return on_complex(op, a, b);
  if (is_float(dtype)) {
    if (!info(op).compares) return {.real = on_reals(op, a.real, b.real)};
    const bool holds = (op != Op::equal && a.real < b.real) || (op != Op::less && a.real == b.real);
    return {.integer = holds ? 1 : 0};
  }
  const int spare = 64 - (8 * byte_width(dtype));
  const uint64_t high = on_integers(op, is_signed(dtype), a.integer, b.integer) << spare;
  return {.integer = is_signed(dtype) ? static_cast<int64_t>(high) >> spare
                                      : static_cast<int64_t>(high >> spare)};
}

Cell convert(Cell cell, DType from, Array& scratch) {
  const DType to = scratch.dtype();
  if (from == to && is_float8(to)) return cell;
  if (is_pair(from) || is_pair(to)) {
    Array part(part_type(to), {});
    const Cell real = convert(cell, part_type(from), part);
    const Cell imaginary =
        is_pair(from) ? convert(cell.imaginary(), part_type(from), part) : Cell{};
    if (to == DType::boolean) return {.integer = real.integer | imaginary.integer};
    return Cell::pair(real, imaginary);
  }
  if (is_float8(from)) {
    Array code(from, {});
    write(code, 0, cell);
    scratch.set_real(0, code.real(0));
  } else if (is_float(from) || is_quantized(from)) {
    scratch.set_real(0, cell.real);
  } else if (from == DType::u64 && (is_float(to) || is_float8(to))) {
    scratch.set_real(0, static_cast<double>(static_cast<uint64_t>(cell.integer)));
  } else {
    scratch.set_integer(0, cell.integer);
  }
  return read(scratch, 0);
}

}  // namespace turnout::reference
