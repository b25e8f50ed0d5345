#include "kernels/scalar.h"

#include <cmath>

#include "ir/builder.h"
#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/rounding.h"

namespace turnout::kernels {
namespace {

/// Division by zero gives 0, and the lowest value divided by -1 wraps around. Neither leaves a
/// rest.
Register divide_integers(Op op, const Register& a, const Register& b) {
  const Register may_trap = is_unsigned(a.dtype()) ? equal(b, 0) : equal(b, 0) | equal(b, -1);
  const Register divisor = select(may_trap, like(b, 1), b);
  const Register quotient = a / divisor;
  return op == Op::remainder ? a - quotient * divisor : quotient * select(may_trap, b, like(b, 1));
}

/// A count that is negative, or at least the width, shifts every bit out.
Register shift(Op op, const Register& a, const Register& count) {
  const Register last = like(count, (8 * byte_width(a.dtype())) - 1);
  const Register within = equal(count & last, count);
  const Register bounded = select(within, count, last);
  if (op == Op::shift_right && is_signed(a.dtype())) return a >> bounded;
  const Register shifted = op == Op::shift_left ? a << bounded : a >> bounded;
  return select(within, shifted, like(a, 0));
}

/// By squaring. A negative power is 0 unless the base is 1 or -1.
Register integer_power(const Register& base, const Register& exponent) {
  const Register one = like(base, 1);
  Register result = one;
  Register square = base;
  const int half = 4 * byte_width(base.dtype());
  for (int bit = 0; bit < half; ++bit) {
    result = select(equal((exponent >> bit) & one, 0), result, result * square);
    square = square * square;
  }
  // By now the square is 0, or 1 + t where t * t wraps to 0, so that its nth power is 1 + n * t.
  const Register count = exponent >> half;
  result = result * select(equal(square, 0), convert(equal(count, 0), base.dtype()),
                           one + count * (square - one));
  if (is_unsigned(base.dtype())) return result;
  return select((exponent < 0) & ~(equal(base, 1) | equal(base, -1)), like(base, 0), result);
}

Register saturate(const Register& value, DType to) {
  Builder& builder = *value.builder;
  if (const std::optional<Register> native = builder.native_saturate(value, to)) return *native;
  const double limit = std::ldexp(1.0, (8 * byte_width(to)) - (is_signed(to) ? 1 : 0));
  const double lowest = is_signed(to) ? -limit : 0;
  const Register raised =
      select(is_nan(value), like(value, 0), maximum(value, like(value, lowest)));
  const Register fits = raised < limit;
  return select(fits, convert(select(fits, raised, like(value, 0)), to),
                builder.integer(to, identity_of(Op::minimum, to).integer(0)));
}

}  // namespace

Register apply_scalar(Op op, const Registers& operands) {
  const Register& a = operands.front();
  const Register& b = operands.back();
#define UNARY(name, ...) \
  case Op::name: return name(a);
#define BINARY(name, ...) \
  case Op::name: return name(a, b);
  switch (op) {
    TURNOUT_UNARY_MATH(UNARY)
    TURNOUT_BINARY_MATH(BINARY)
    case Op::negative: return -a;
    case Op::abs: return is_float(a.dtype()) ? abs(a) : select(a < 0, -a, a);
    case Op::floor: return a.builder->math("floor", {a});
    case Op::ceil: return a.builder->math("ceil", {a});
    case Op::round: return round(a);
    case Op::logical_not:
    case Op::bitwise_not: return ~a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide:
      return is_float(a.dtype()) ? a.builder->divide(a, b) : divide_integers(op, a, b);
    case Op::remainder: return is_float(a.dtype()) ? fmod(a, b) : divide_integers(op, a, b);
    case Op::pow: return is_float(a.dtype()) ? pow(a, b) : integer_power(a, b);
    case Op::minimum: return minimum(a, b);
    case Op::maximum: return maximum(a, b);
    case Op::bitwise_xor: return a ^ b;
    case Op::shift_left:
    case Op::shift_right: return shift(op, a, b);
    case Op::equal: return equal(a, b);
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::bitwise_and:
    case Op::logical_and: return a & b;
    case Op::bitwise_or:
    case Op::logical_or: return a | b;
    case Op::select: return select(a, operands[1], b);
    default: fail(ErrorCode::internal, "{} is not a scalar operation", info(op).name);
  }
}

Register cast(const Register& value, DType from, DType to) {
  if (is_float8(from)) return cast(decode_float8(value, from), DType::f32, to);
  if (is_float(from) && is_integer(to)) return saturate(value, to);
  const DType wide = is_float8(to) ? DType::f32 : compute_type(to);
  Register converted =
      from == DType::f64 && wide != to ? round_to_odd(value) : convert(value, wide);
  if (is_float8(to)) return encode_float8(converted, to);
  if (!is_float(to)) return converted;
  const Register stored = round_to_storage(converted, to);
  // Some drivers drop a conversion that the next one undoes, and the rounding with it.
  const bool narrows =
      is_float(stored.dtype()) && (to == DType::f16 || value.dtype() == DType::f64);
  return from_storage(narrows ? value.builder->conceal(stored) : stored, to);
}

DType storage_type(DType dtype) {
  if (dtype == DType::boolean || is_float8(dtype)) return DType::u8;
  return dtype == DType::bf16 ? DType::u16 : dtype;
}

Register from_storage(const Register& stored, DType dtype) {
  if (dtype == DType::bf16) return bitcast(convert(stored, DType::u32) << 16, DType::f32);
  return is_float8(dtype) ? stored : convert(stored, compute_type(dtype));
}

Register round_to_storage(const Register& value, DType dtype) {
  if (dtype != DType::bf16) return to_storage(value, dtype);
  if (const std::optional<Register> native = value.builder->native_bf16(value)) return *native;
  const Register bits = bitcast(value, DType::u32);
  const Register to_nearest_even = bits + ((bits >> 16) & like(bits, 1)) + 0x7fff;
  return convert(select(is_nan(value), like(bits, 0x7fc00000), to_nearest_even) >> 16, DType::u16);
}

Register move_to_storage(const Register& value, DType dtype) {
  if (dtype != DType::bf16) return to_storage(value, dtype);
  return convert(bitcast(value, DType::u32) >> 16, DType::u16);
}

Register to_storage(const Register& value, DType dtype) {
  if (dtype != DType::bf16) return convert(value, storage_type(dtype));
  const Register bits = bitcast(value, DType::u32);
  const Register high = bits >> 16;
  const Register to_nearest_even = (bits + (high & like(bits, 1)) + 0x7fff) >> 16;
  // Rounding would carry a NaN whose payload is all in the low half over to infinity.
  const Register exact = equal(bits << 16, 0);
  const Register nan = select(exact, high, high | like(bits, 0x40));
  return convert(select(is_nan(value), nan, to_nearest_even), DType::u16);
}

}  // namespace turnout::kernels
