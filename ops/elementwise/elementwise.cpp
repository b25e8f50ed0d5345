#include <cmath>

#include "lazy/questions.h"
#include "ops/elementwise/promotion.h"
#include "turnout/complex.h"

namespace turnout {
namespace {

Tensor on_floats(Op op, Tensors operands) {
  return promoted_elementwise(op, std::move(operands), true);
}
Tensor on_common(Op op, Tensors operands) { return promoted_elementwise(op, std::move(operands)); }
Tensor truth(const Tensor& x) { return astype(x, DType::boolean); }
Tensor rounding(Op op, const Tensor& x) {
  return x.dtype() == DType::boolean || is_integer(x.dtype()) ? x : elementwise(op, {x});
}

/// NumPy adds booleans with "or" and multiplies them with "and".
Tensor arithmetic(Op op, Op on_booleans, const Tensor& x, const Tensor& y) {
  return on_common(x.dtype() == DType::boolean && y.dtype() == DType::boolean ? on_booleans : op,
                   {x, y});
}

Tensor ordering(Op op, const Tensor& x, const Tensor& y) {
  if (result_type({x, y}) != DType::boolean) return on_common(op, {x, y});
  return elementwise(op, {astype(x, DType::u8), astype(y, DType::u8)});
}

Tensor has_other_sign(const Tensor& x, const Tensor& y) {
  if (is_signed(x.dtype())) return logical_and(bitwise_xor(x, y) < 0, x != 0);
  return logical_or(logical_and(x < 0, y > 0), logical_and(x > 0, y < 0));
}

/// The `zero` with the sign of `x`. Unlike `copysign`, it passes the gradient on.
Tensor with_sign_of(const Tensor& zero, const Tensor& x) {
  const Tensor cleared = zero - round(zero);  // +0, and rounding has no gradient
  return where(signbit(x), -(round(zero) - zero), cleared);
}

/// By squaring.
Tensor integer_power(Tensor base, uint64_t exponent) {
  if (exponent == 0) return ones_like(base);
  for (; exponent % 2 == 0; exponent /= 2) base = base * base;
  return exponent == 1 ? base : base * integer_power(base, exponent - 1);
}

}  // namespace

Tensor negative(const Tensor& x) { return elementwise(Op::negative, {x}); }
Tensor abs(const Tensor& x) { return x.dtype() == DType::boolean ? x : elementwise(Op::abs, {x}); }
Tensor sign(const Tensor& x) {
  if (is_complex(x.dtype())) {
    const Tensor length = where(x == 0, 1, abs(x));
    return where(x == 0, 0, complex(real(x) / length, imag(x) / length));
  }
  return where(x > 0, 1, where(x < 0, -ones_like(x), where(isnan(x), x, 0)));
}
Tensor square(const Tensor& x) { return x * x; }
Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor floor(const Tensor& x) { return rounding(Op::floor, x); }
Tensor ceil(const Tensor& x) { return rounding(Op::ceil, x); }
Tensor round(const Tensor& x) {
  return is_complex(x.dtype()) ? complex(round(real(x)), round(imag(x))) : rounding(Op::round, x);
}
Tensor trunc(const Tensor& x) { return rounding(Op::trunc, x); }
Tensor rsqrt(const Tensor& x) { return 1 / sqrt(x); }

#define TURNOUT_ON_FLOATS(name) \
  Tensor name(const Tensor& x) { return on_floats(Op::name, {x}); }
TURNOUT_FLOAT_FUNCTIONS(TURNOUT_ON_FLOATS)
#undef TURNOUT_ON_FLOATS

Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)
Tensor isinf(const Tensor& x) {
  if (is_complex(x.dtype())) return logical_or(isinf(real(x)), isinf(imag(x)));
  return abs(to_float(x)) == INFINITY;
}
Tensor isfinite(const Tensor& x) {
  if (is_complex(x.dtype())) return logical_and(isfinite(real(x)), isfinite(imag(x)));
  return abs(to_float(x)) < INFINITY;
}

Tensor add(const Tensor& x, const Tensor& y) { return arithmetic(Op::add, Op::logical_or, x, y); }
Tensor subtract(const Tensor& x, const Tensor& y) { return on_common(Op::subtract, {x, y}); }
Tensor multiply(const Tensor& x, const Tensor& y) {
  return arithmetic(Op::multiply, Op::logical_and, x, y);
}
Tensor divide(const Tensor& x, const Tensor& y) { return on_floats(Op::divide, {x, y}); }
Tensor minimum(const Tensor& x, const Tensor& y) { return on_common(Op::minimum, {x, y}); }
Tensor maximum(const Tensor& x, const Tensor& y) { return on_common(Op::maximum, {x, y}); }

Tensor atan2(const Tensor& x, const Tensor& y) { return on_floats(Op::atan2, {x, y}); }
Tensor hypot(const Tensor& x, const Tensor& y) { return on_floats(Op::hypot, {x, y}); }
Tensor copysign(const Tensor& x, const Tensor& y) { return on_floats(Op::copysign, {x, y}); }

Tensor remainder(const Tensor& x, const Tensor& y) {
  if (const DType dtype = result_type({x, y}); is_half(dtype))
    return astype(remainder(astype(x, DType::f32), astype(y, DType::f32)), dtype);
  const Tensor rest = on_common(Op::remainder, {x, y});
  const Tensor moved = where(has_other_sign(rest, y), rest + y, rest);
  return is_float(rest.dtype()) ? where(rest == 0, with_sign_of(moved, y), moved) : moved;
}

Tensor floor_divide(const Tensor& x, const Tensor& y) {
  if (const DType dtype = result_type({x, y}); is_half(dtype))
    return astype(floor_divide(astype(x, DType::f32), astype(y, DType::f32)), dtype);
  const Tensor rest = on_common(Op::remainder, {x, y});
  // Without the rest, a float quotient is next to a whole number, and cannot round across one.
  const Tensor quotient = is_float(rest.dtype())
                              ? where(isfinite(rest), round((x - rest) / y), floor(x / y))
                              : on_common(Op::divide, {x, y});
  const Tensor lowered = quotient - astype(has_other_sign(rest, y), rest.dtype());
  return is_float(rest.dtype()) ? where(lowered == 0, with_sign_of(lowered, x / y), lowered)
                                : lowered;
}

Tensor bitwise_invert(const Tensor& x) {
  return elementwise(x.dtype() == DType::boolean ? Op::logical_not : Op::bitwise_not, {x});
}
Tensor bitwise_and(const Tensor& x, const Tensor& y) {
  return arithmetic(Op::bitwise_and, Op::logical_and, x, y);
}
Tensor bitwise_or(const Tensor& x, const Tensor& y) {
  return arithmetic(Op::bitwise_or, Op::logical_or, x, y);
}
Tensor bitwise_xor(const Tensor& x, const Tensor& y) {
  return result_type({x, y}) == DType::boolean ? x != y : on_common(Op::bitwise_xor, {x, y});
}
Tensor bitwise_left_shift(const Tensor& x, const Tensor& y) {
  return on_common(Op::shift_left, {x, y});
}
Tensor bitwise_right_shift(const Tensor& x, const Tensor& y) {
  return on_common(Op::shift_right, {x, y});
}

Tensor pow(const Tensor& x, const Tensor& y) {
  const DType dtype = result_type({x, y});
  const std::optional<lazy::Number>& exponent = y.state()->number;
  if (is_complex(dtype) && exponent && exponent->imaginary == 0) {
    // Products are exact where the way through the logarithm is not, as in the square of i.
    constexpr double most_factors = 100;
    const double count = std::abs(exponent->real);
    if (count <= most_factors && count == std::floor(count)) {
      const Tensor product = integer_power(astype(x, dtype), static_cast<uint64_t>(count));
      return exponent->real < 0 ? 1 / product : product;
    }
  }
  if (is_inexact(dtype)) {
    const bool small = is_float(dtype) && exponent &&
                       (exponent->real == 2 || exponent->real == 3 || exponent->real == 4);
    return small ? integer_power(astype(x, dtype), static_cast<uint64_t>(exponent->real))
                 : on_floats(Op::pow, {x, y});
  }
  if (!exponent || !is_real(dtype)) return on_common(Op::pow, {x, y});
  require(exponent->real >= 0, ErrorCode::unsupported,
          "pow: an integer has no negative power; make it a float first");
  return integer_power(astype(x, dtype), exponent->integer);
}

Tensor equal(const Tensor& x, const Tensor& y) { return on_common(Op::equal, {x, y}); }
Tensor not_equal(const Tensor& x, const Tensor& y) { return logical_not(x == y); }
Tensor less(const Tensor& x, const Tensor& y) { return ordering(Op::less, x, y); }
Tensor less_equal(const Tensor& x, const Tensor& y) { return ordering(Op::less_equal, x, y); }
Tensor greater(const Tensor& x, const Tensor& y) { return y < x; }
Tensor greater_equal(const Tensor& x, const Tensor& y) { return y <= x; }
Tensor logical_not(const Tensor& x) { return elementwise(Op::logical_not, {truth(x)}); }
Tensor logical_and(const Tensor& x, const Tensor& y) {
  return elementwise(Op::logical_and, {truth(x), truth(y)});
}
Tensor logical_or(const Tensor& x, const Tensor& y) {
  return elementwise(Op::logical_or, {truth(x), truth(y)});
}
Tensor logical_xor(const Tensor& x, const Tensor& y) { return truth(x) != truth(y); }

Tensor where(const Tensor& condition, const Tensor& x, const Tensor& y) {
  const Tensors choices = promote({x, y});
  return elementwise(Op::select, {truth(condition), choices[0], choices[1]});
}

Tensor clip(const Tensor& x, const std::optional<Tensor>& min, const std::optional<Tensor>& max) {
  const Tensor raised = min ? maximum(x, *min) : x;
  return max ? minimum(raised, *max) : raised;
}

}  // namespace turnout
