#include "ir/reference_complex.h"

#include <complex>
#include <numbers>

#include "base/error.h"

namespace turnout::reference {
namespace {

using Complex = std::complex<double>;

/// The library has no expm1 and no log1p. Near 0, these identities keep the digits.
Complex exp_minus_one(Complex z) {
  return std::abs(z) < 1 ? 2.0 * std::exp(z / 2.0) * std::sinh(z / 2.0) : std::exp(z) - 1.0;
}
Complex log_one_plus(Complex z) {
  return std::abs(z) < 0.5 ? 2.0 * std::atanh(z / (z + 2.0)) : std::log(z + 1.0);
}

Complex compute(Op op, Complex z, Complex w) {
  switch (op) {
    case Op::negative: return -z;
    case Op::abs: return std::abs(z);
    case Op::sqrt: return std::sqrt(z);
    case Op::exp: return std::exp(z);
    case Op::exp2: return std::exp(z * std::numbers::ln2);
    case Op::expm1: return exp_minus_one(z);
    case Op::log: return std::log(z);
    case Op::log2: return std::log(z) / std::numbers::ln2;
    case Op::log10: return std::log10(z);
    case Op::log1p: return log_one_plus(z);
    case Op::sin: return std::sin(z);
    case Op::cos: return std::cos(z);
    case Op::tan: return std::tan(z);
    case Op::asin: return std::asin(z);
    case Op::acos: return std::acos(z);
    case Op::atan: return std::atan(z);
    case Op::sinh: return std::sinh(z);
    case Op::cosh: return std::cosh(z);
    case Op::tanh: return std::tanh(z);
    case Op::asinh: return std::asinh(z);
    case Op::acosh: return std::acosh(z);
    case Op::atanh: return std::atanh(z);
    case Op::add: return z + w;
    case Op::subtract: return z - w;
    case Op::multiply: return z * w;
    case Op::divide: return z / w;
    case Op::pow: return w == 0.0 ? 1 : std::pow(z, w);
    default: fail(ErrorCode::internal, "{} is not defined on complex numbers", info(op).name);
  }
}

}  // namespace

Cell on_complex(Op op, Cell a, Cell b) {
  const Complex z(a.real, a.imaginary().real);
  const Complex w(b.real, b.imaginary().real);
  if (op == Op::equal) return {.integer = z == w ? 1 : 0};
  const Complex result = compute(op, z, w);
  return Cell::pair({.real = result.real()}, {.real = result.imag()});
}

}  // namespace turnout::reference
