// Math functions for f32 and f64, built from arithmetic. Each has a form that needs no fused
// multiply-add, which Vulkan does not promise; a few have a shorter one for targets that offer
// more.
#pragma once

#include "ir/scalar_ops.h"
#include "kernels/builder.h"

namespace turnout::kernels {

#define TURNOUT_UNARY(name, ...) Register name(const Register& x);
#define TURNOUT_BINARY(name, ...) Register name(const Register&, const Register&);
TURNOUT_UNARY_MATH(TURNOUT_UNARY)
TURNOUT_BINARY_MATH(TURNOUT_BINARY)
#undef TURNOUT_UNARY
#undef TURNOUT_BINARY

Register abs(const Register& x);
/// To the nearest integer, and a tie to the even one.
Register round(const Register& x);
Register fmod(const Register& x, const Register& y);
Register pow(const Register& x, const Register& y);
/// Within 2^-12 of itself, for f32 that is about to be rounded to a half type.
Register gelu_for_halves(const Register& x);
Register sigmoid_for_halves(const Register& x);

}  // namespace turnout::kernels
