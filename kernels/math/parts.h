// What the families of math functions share.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/builder.h"

namespace turnout::kernels {

struct Format {
  DType bits;
  int mantissa;
  int bias;
  double exp_limit;  // beyond plus or minus this, exp is infinite or zero
};

const Format& format_of(const Register& x);

/// The first for f32 and the second for f64. A degree that is chosen this way brings the
/// truncation error below half a unit in the last place.
template <typename Number>
Number by_width(const Register& x, Number narrow, Number wide) {
  return x.dtype() == DType::f64 ? wide : narrow;
}

// ln 2 in two parts. The first is so short that its product with any exponent is exact.
constexpr double ln2_high = 0x1.62e4p-1;  // NOLINT(modernize-use-std-numbers)
constexpr double ln2_low = 1.42860682030941723212e-6;

/// Vulkan leaves a division by a huge number undefined. This one is safe even when squared, and
/// still so large that adding 1 to it changes nothing.
constexpr double large_divisor = 0x1p60;

using Coefficients = std::vector<long double>;  // the constant term first

Register horner(const Register& x, const Coefficients& coefficients);
/// The polynomial that meets `function` at the Chebyshev nodes of [low, high], at `x`.
Register approximate(const Register& x, long double (*function)(long double), double low,
                     double high, int degree);

Register to_bits(const Register& x);
Register sign_bit(const Register& x);
/// Sets the sign of `magnitude` if `x` has one.
Register with_sign_of(const Register& x, const Register& magnitude);
/// `x` cut to half its mantissa. The product of two such numbers is exact.
Register leading_half(const Register& x);
/// `number` as the nearest value of the type of `x`, and what that leaves.
std::pair<double, double> split_constant(const Register& x, long double number);
/// Adding this to a small number leaves the nearest integer in the low bits of the mantissa.
Register rounding_shift(const Register& x);

/// A copy of `value` that belongs to the current scope. What is computed from it stays inside a
/// rarely taken branch, out of which the builder would otherwise hoist it.
Register pin(const Register& value);

/// e^x as 2^exponent * (1 + fraction).
struct Exponential {
  Register exponent, fraction;

  Register value() const;
  /// Overflows or underflows only if the product does.
  Register times(const Register& factor) const;
  /// 2^exponent must be a normal number.
  Register minus_one() const;
};

/// For `x` + `correction` within about the format's `exp_limit`.
Exponential reduce_exponent(const Register& x, const std::optional<Register>& correction = {});

/// e^(`x` + `correction`), where that is a normal number below a quarter of the largest.
Register exp_in_range(const Register& x, const Register& correction);

/// log x as a leading half and the rest, for a finite x > 0.
std::pair<Register, Register> precise_log(const Register& x, bool may_be_subnormal = true);
/// y log x as a sum of two parts, for a finite x > 0.
std::pair<Register, Register> times_log(const Register& y, const Register& x,
                                        bool may_be_subnormal);

/// `rare()` in the lanes where `is_rare` holds. It runs only if there is one.
Register rarely(const Register& is_rare, const Register& usual,
                const std::function<Register()>& rare);

}  // namespace turnout::kernels
