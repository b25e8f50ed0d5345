// Math functions for f32 and f64, built from arithmetic alone so that all targets agree. None
// relies on a multiply-add being fused, which Vulkan does not promise.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

Register abs(const Register& x);
/// To the nearest integer, and a tie to the even one.
Register round(const Register& x);
Register exp(const Register& x);
Register log(const Register& x);
Register pow(const Register& x, const Register& y);
Register tanh(const Register& x);
Register sigmoid(const Register& x);
Register erf(const Register& x);
Register gelu(const Register& x);

}  // namespace turnout::kernels
