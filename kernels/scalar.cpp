#include "kernels/scalar.h"

#include <cmath>

#include "ir/builder.h"
#include "kernels/arithmetic.h"
#include "kernels/math.h"

namespace turnout::kernels {
namespace {

/// Division by zero gives 0, and the lowest value divided by -1 wraps around.
Register divide_integers(const Register& a, const Register& b) {
  const Register by_zero = equal(b, 0);
  if (is_unsigned(a.dtype())) return select(by_zero, b, a / select(by_zero, like(b, 1), b));
  const Register special = by_zero | equal(b, -1);
  return select(special, a * b, a / select(special, like(b, 1), b));
}

Register saturate(const Register& value, DType to) {
  Builder& builder = *value.builder;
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
  switch (op) {
    case Op::negative: return -a;
    case Op::abs: return is_float(a.dtype()) ? abs(a) : select(a < 0, -a, a);
    case Op::floor: return a.builder->math("floor", {a});
    case Op::ceil: return a.builder->math("ceil", {a});
    case Op::round: return round(a);
    case Op::sqrt: return a.builder->math("sqrt", {a});
    case Op::exp: return exp(a);
    case Op::log: return log(a);
    case Op::tanh: return tanh(a);
    case Op::erf: return erf(a);
    case Op::sigmoid: return sigmoid(a);
    case Op::gelu: return gelu(a);
    case Op::logical_not: return ~a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return is_float(a.dtype()) ? a / b : divide_integers(a, b);
    case Op::remainder: return select(equal(b, 0), b, a - divide_integers(a, b) * b);
    case Op::pow: return pow(a, b);
    case Op::minimum: return minimum(a, b);
    case Op::maximum: return maximum(a, b);
    case Op::equal: return equal(a, b);
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::logical_and: return a & b;
    case Op::logical_or: return a | b;
    case Op::select: return select(a, operands[1], b);
    default: fail(ErrorCode::internal, "{} is not a scalar operation", info(op).name);
  }
}

Register cast(const Register& value, DType to) {
  if (is_float(value.dtype()) && is_integer(to)) return saturate(value, to);
  Register converted = convert(value, compute_type(to));
  if (!is_float(to)) return converted;
  const Register stored = to_storage(converted, to);
  // Some drivers drop a conversion that the next one undoes, and the rounding with it.
  const bool narrows =
      is_float(stored.dtype()) && (to == DType::f16 || value.dtype() == DType::f64);
  return from_storage(narrows ? value.builder->conceal(stored) : stored, to);
}

DType storage_type(DType dtype) {
  if (dtype == DType::boolean) return DType::u8;
  return dtype == DType::bf16 ? DType::u16 : dtype;
}

Register from_storage(const Register& stored, DType dtype) {
  if (dtype == DType::bf16) return bitcast(convert(stored, DType::u32) << 16, DType::f32);
  return convert(stored, compute_type(dtype));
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
