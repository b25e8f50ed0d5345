#include "ir/reference_scalar.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ir/reference_complex.h"

namespace turnout::reference {
namespace {

long double digamma(long double x) {
  constexpr long double pi = std::numbers::pi_v<long double>;
  if (x == 0) return -1 / x;
  if (x < 0)
    return x == std::floor(x) ? NAN : digamma(1 - x) - (pi / std::tan(pi * (x - std::round(x))));
  // The recurrence climbs to where a few terms of the asymptotic series are enough.
  if (x < 32) return digamma(x + 1) - (1 / x);
  long double series = 0;
  for (const int divisor : {132, -240, 252, -120, 12})
    series = (series + (1.0L / divisor)) / (x * x);
  return std::log(x) - (0.5L / x) - series;
}

uint64_t quotient(bool is_signed, uint64_t a, uint64_t b) {
  if (b == 0) return 0;
  if (!is_signed) return a / b;
  return static_cast<int64_t>(b) == -1 ? -a : static_cast<int64_t>(a) / static_cast<int64_t>(b);
}

uint64_t power(uint64_t a, uint64_t b) {
  const uint64_t rest = b < 2 ? 1 : power(a * a, b / 2);
  return b % 2 == 0 ? rest : a * rest;
}

/// Stands in the table where an operation has no meaning.
struct Undefined {
  Op op;
  template <typename T>
  explicit operator T() const {
    fail(ErrorCode::internal, "{} is not defined on this type", info(op).name);
  }
};

// NOLINTBEGIN(bugprone-branch-clone): rows may mean the same
template <typename Real>
Real on_reals(Op op, Real x, Real y) {
  const Undefined none{op};
#define MATH(name, traits, cost, ulps, meaning) \
  case Op::name: return static_cast<Real>(meaning);
#define OTHER(name, arity, types, traits, cost, ulps, meaning, ...) MATH(name, , , , meaning)
  switch (op) {
    TURNOUT_UNARY_MATH(MATH)
    TURNOUT_BINARY_MATH(MATH)
    TURNOUT_OTHER_SCALARS(OTHER)
    default: return static_cast<Real>(none);
  }
}

uint64_t on_integers(Op op, bool is_signed, uint64_t a, uint64_t b) {
  const Undefined none{op};
  const auto i = static_cast<int64_t>(a);
  const auto j = static_cast<int64_t>(b);
  const bool is_less = is_signed ? i < j : a < b;
#define INTEGER(name, arity, types, traits, cost, ulps, on_floats, meaning) \
  case Op::name: return static_cast<uint64_t>(meaning);
  switch (op) {
    TURNOUT_OTHER_SCALARS(INTEGER)
    default: return static_cast<uint64_t>(none);
  }
}
// NOLINTEND(bugprone-branch-clone)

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
    const double result = on_reals(op, a.real, b.real);
    return info(op).compares ? Cell{.integer = result != 0 ? 1 : 0} : Cell{.real = result};
  }
  const int spare = 64 - (8 * byte_width(dtype));
  const uint64_t high = on_integers(op, is_signed(dtype), a.integer, b.integer) << spare;
  return {.integer = is_signed(dtype) ? static_cast<int64_t>(high) >> spare
                                      : static_cast<int64_t>(high >> spare)};
}

long double exact_value(Op op, long double x, long double y) { return on_reals(op, x, y); }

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
