#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

/// A scalar operation of the IR other than cast, on operands in their compute type.
Register apply_scalar(Op op, const Registers& operands);
/// The IR's cast. The result is in the compute type of `to`, rounded to `to`. A register holds an
/// 8-bit float as its code.
Register cast(const Register& value, DType from, DType to);

/// The type that holds the bits of a `dtype` in memory.
DType storage_type(DType dtype);
Register from_storage(const Register& stored, DType dtype);
Register to_storage(const Register& value, DType dtype);
/// Cheaper forms of it: one that may lose the payload of a NaN, and one for a `value` that `dtype`
/// holds exactly.
Register round_to_storage(const Register& value, DType dtype);
Register move_to_storage(const Register& value, DType dtype);

}  // namespace turnout::kernels
