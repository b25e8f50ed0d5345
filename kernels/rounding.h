// Conversions between float types that no target has an instruction for.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

/// An f64 as the neighbouring f32 whose last bit is set, unless it is exact. Rounding that to a
/// narrower type gives what rounding the f64 would.
Register round_to_odd(const Register& value);

/// The code, as a u8, of the 8-bit float `format` that is nearest to the f32 `value`.
Register encode_float8(const Register& value, DType format);
/// The f32 that `code` stands for.
Register decode_float8(const Register& code, DType format);

}  // namespace turnout::kernels
