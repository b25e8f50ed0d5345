// Correctly rounded division from a GPU's cheaper instructions. An operand or a quotient that is
// subnormal may be treated as the GPU treats it elsewhere.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

/// Whether one `b` serves several values of `a`.
bool is_shared_divisor(const Register& a, const Register& b);

/// `a / b` in f32, on a target that fuses a multiply-add. `reciprocal_of` must round correctly.
/// Elements that share a divisor share its reciprocal.
Register divide_by_reciprocal(const Register& a, const Register& b,
                              const std::function<Register(const Register&)>& reciprocal_of);

/// 1 / `x` after a step of Newton's from `estimate`, on such a target.
Register refine_reciprocal(const Register& x, const Register& estimate);

/// `a / b` on any target, from an `estimate` within 16 units in the last place. It finds the
/// remainder in integers, which takes about three times the instructions.
Register correct_quotient(const Register& a, const Register& b, const Register& estimate);

}  // namespace turnout::kernels
