// Math functions for f32 and f64, built from arithmetic. Each has a form that needs no fused
// multiply-add, which Vulkan does not promise; a few have a shorter one for targets that offer
// more.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

// exact.cpp
Register abs(const Register& x);
/// To the nearest integer, and a tie to the even one.
Register round(const Register& x);
Register trunc(const Register& x);
Register copysign(const Register& x, const Register& y);
Register fmod(const Register& x, const Register& y);

// exponential.cpp
Register exp(const Register& x);
Register exp2(const Register& x);
Register expm1(const Register& x);
Register sigmoid(const Register& x);

// logarithm.cpp
Register log(const Register& x);
Register log2(const Register& x);
Register log10(const Register& x);
Register log1p(const Register& x);

// power.cpp
Register pow(const Register& x, const Register& y);
Register hypot(const Register& x, const Register& y);

// hyperbolic.cpp
Register sinh(const Register& x);
Register cosh(const Register& x);
Register tanh(const Register& x);
Register asinh(const Register& x);
Register acosh(const Register& x);
Register atanh(const Register& x);

// trigonometric.cpp
Register sin(const Register& x);
Register cos(const Register& x);
Register tan(const Register& x);
Register asin(const Register& x);
Register acos(const Register& x);
Register atan(const Register& x);
Register atan2(const Register& y, const Register& x);

// error_function.cpp
Register erf(const Register& x);
Register erfc(const Register& x);
Register gelu(const Register& x);
/// Within 2^-12 of itself, for f32 that is about to be rounded to a half type.
Register gelu_for_halves(const Register& x);

// gamma.cpp
Register gamma(const Register& x);
Register lgamma(const Register& x);
Register digamma(const Register& x);

}  // namespace turnout::kernels
