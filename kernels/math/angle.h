// Reduces an angle by multiples of a right angle, without losing what is left of it.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

/// quadrant * pi/2 + rest, with |rest| up to about pi/4. Only two bits of `quadrant` count.
struct Angle {
  Register quadrant, rest;
};

/// For any `x` >= 0. The rest of infinity is NaN.
Angle reduce_radians(const Register& x);
/// The angle pi * `x`.
Angle reduce_half_turns(const Register& x);

// trigonometric.cpp
Register sin(const Angle& angle);

}  // namespace turnout::kernels
