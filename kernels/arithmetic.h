// The instructions that every target has. A scalar that meets a vector is repeated in each lane,
// and a number takes the type of the other operand.
#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

Register operator+(const Register& a, const Register& b);
Register operator-(const Register& a, const Register& b);
Register operator*(const Register& a, const Register& b);
/// For integers it truncates, and traps where C++ would.
Register operator/(const Register& a, const Register& b);
Register operator&(const Register& a, const Register& b);
Register operator|(const Register& a, const Register& b);
Register operator^(const Register& a, const Register& b);
Register operator<(const Register& a, const Register& b);
Register operator<=(const Register& a, const Register& b);
Register equal(const Register& a, const Register& b);
Register operator-(const Register& a);
Register operator~(const Register& a);
/// The count must be less than the width.
Register operator<<(const Register& a, const Register& bits);
Register operator>>(const Register& a, const Register& bits);
Register operator<<(const Register& a, int bits);
Register operator>>(const Register& a, int bits);

inline Register like(const Register& a, double number) {
  return a.builder->real(a.dtype(), number);
}
inline Register operator+(const Register& a, double b) { return a + like(a, b); }
inline Register operator-(const Register& a, double b) { return a - like(a, b); }
inline Register operator-(double a, const Register& b) { return like(b, a) - b; }
inline Register operator*(const Register& a, double b) { return a * like(a, b); }
inline Register operator<(const Register& a, double b) { return a < like(a, b); }
inline Register operator<(double a, const Register& b) { return like(b, a) < b; }
inline Register equal(const Register& a, double b) { return equal(a, like(a, b)); }

/// Both operands must be positive or zero, which makes it cheaper.
Register divide_natural(const Register& a, const Register& b);
/// `a * b + c`, in one rounding where the target can.
Register fma(const Register& a, const Register& b, const Register& c);
Register select(const Register& condition, const Register& a, const Register& b);
/// A NaN in either operand gives NaN.
Register minimum(const Register& a, const Register& b);
Register maximum(const Register& a, const Register& b);
Register is_nan(const Register& a);

/// By value. A float that is converted to an integer must be in its range.
Register convert(const Register& a, DType to);
Register bitcast(const Register& a, DType to);

Register splat(const Register& a, int lanes);
Register extract(const Register& vector, int lane);
Register assemble(const Registers& lanes);
/// The lanes with these numbers, where those of `b` follow those of `a`.
Register pick_lanes(const Register& a, const Register& b, const std::vector<int>& lanes);
std::pair<Register, Register> halves_of(const Register& vector);
Register joined(const Register& low, const Register& high);
/// 0, 1, ... `lanes` - 1.
Register lane_numbers(Builder& builder, DType dtype, int lanes);
/// Combines the lanes pairwise.
Register fold_lanes(Register vector,
                    const std::function<Register(const Register&, const Register&)>& combine);

}  // namespace turnout::kernels
