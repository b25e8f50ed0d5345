// Elementwise functions that are spelled in others.
#include <cmath>

#include "ops/arrays/axes.h"
#include "turnout/complex.h"
#include "turnout/type_info.h"

namespace turnout {
namespace {

/// 0!, 1!, ... `last`! in `dtype`. Integers wrap around.
Array factorials(DType dtype, int64_t last) {
  Array table(dtype, {last + 1});
  long double real = 1;
  uint64_t integer = 1;
  for (int64_t n = 0; n <= last; ++n) {
    if (is_float(dtype)) {
      table.set_real(n, static_cast<double>(real));
    } else {
      table.set_integer(n, static_cast<int64_t>(integer));
    }
    real *= static_cast<long double>(n + 1);
    integer *= n + 1;
  }
  return table;
}

Tensor look_up_factorial(const Tensor& index, DType dtype, int64_t last) {
  return lazy::operation("factorial", {static_cast<int64_t>(dtype), last}, {index},
                         [=](GraphBuilder& b, const Values& in) {
                           return b.gather(b.constant(factorials(dtype, last)), {in[0]}, 0);
                         });
}

}  // namespace

Tensor positive(const Tensor& x) { return x; }

Tensor signbit(const Tensor& x) { return (is_float(x.dtype()) ? copysign(1, x) : x) < 0; }

Tensor affine(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  const Tensors operands = promote_to_compute_type({x, scale, shift});
  return astype(operands[0] * operands[1] + operands[2], result_type({x, scale, shift}));
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  require(both(mask.dtype() == DType::boolean, broadcasts_to(mask, x.shape())),
          "masked_fill: expected a bool mask for {}, found {}{}", x.shape(), mask.dtype(),
          mask.shape());
  return where(mask, astype(value, x.dtype()), x);
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  if (is_integer(x.dtype()) || x.dtype() == DType::boolean) return x;
  if (is_complex(x.dtype())) {
    return complex(nan_to_num(real(x), nan, posinf, neginf),
                   nan_to_num(imag(x), nan, posinf, neginf));
  }
  require(is_float(x.dtype()), ErrorCode::unsupported,
          "nan_to_num: expected a type to compute with, found {}", x.dtype());
  const FloatInfo limits = finfo(x.dtype());
  const Tensor bounded = where(x == INFINITY, posinf.value_or(limits.max),
                               where(x == -INFINITY, neginf.value_or(limits.min), x));
  return where(isnan(x), nan, bounded);
}

namespace {

/// To the nearest multiple of 10 to the power `digits`, and at a tie to the even one.
Tensor round_integers(const Tensor& x, int64_t digits) {
  if (digits > (x.dtype() == DType::u64 ? 19 : 18)) return zeros_like(x);
  const Tensor wide = astype(x, x.dtype() == DType::u64 ? DType::u64 : DType::i64);
  uint64_t power = 1;
  for (int64_t i = 0; i < digits; ++i) power *= 10;
  const Tensor unit = astype(Tensor(power), wide.dtype());
  const Tensor below = floor_divide(wide, unit);
  const Tensor goes_up = wide - (below * unit) + (below & 1) > floor_divide(unit, 2);
  return astype((below + astype(goes_up, wide.dtype())) * unit, x.dtype());
}

}  // namespace

Tensor round(const Tensor& x, int64_t decimals) {
  if (decimals == 0 || (decimals > 0 && !is_inexact(x.dtype()))) return round(x);
  if (is_complex(x.dtype())) return complex(round(real(x), decimals), round(imag(x), decimals));
  if (is_integer(x.dtype())) return round_integers(x, -decimals);
  const Tensor wide = astype(x, is_float(x.dtype()) ? compute_type(x.dtype()) : DType::f64);
  const double scale =
      std::min(std::pow(10, std::abs(static_cast<double>(decimals))), finfo(wide.dtype()).max);
  if (decimals < 0) return astype(round(wide / scale) * scale, x.dtype());
  return astype(where(isfinite(wide * scale), round(wide * scale) / scale, wide), x.dtype());
}

Tensor isclose(const Tensor& x, const Tensor& y, double rtol, double atol, bool equal_nan) {
  require(rtol >= 0 && atol >= 0, "isclose: a tolerance is negative: {} and {}", rtol, atol);
  const Tensors operands = promote_to_compute_type({x, y}, true);
  Tensor gap = abs(operands[0] - operands[1]);
  // Large integers may be distinct, and the same as floats.
  if (is_integer(result_type({x, y})))
    gap = to_float(astype(maximum(x, y), DType::u64) - astype(minimum(x, y), DType::u64));
  const Tensor is_close =
      (x == y) | (isfinite(x) & isfinite(y) & (gap <= abs(operands[1]) * rtol + atol));
  return equal_nan ? is_close | (isnan(x) & isnan(y)) : is_close;
}

Tensor allclose(const Tensor& x, const Tensor& y, double rtol, double atol, bool equal_nan) {
  return all(isclose(x, y, rtol, atol, equal_nan));
}

Tensor logaddexp(const Tensor& x, const Tensor& y) {
  const Tensors operands = promote_to_compute_type({x, y}, true);
  // Unlike `maximum` and `abs`, a selection keeps every derivative right where the two are equal.
  const Tensor first_is_larger = operands[0] > operands[1];
  const Tensor larger = where(first_is_larger, operands[0], operands[1]);
  const Tensor smaller = where(first_is_larger, operands[1], operands[0]);
  const Tensor gap = where(logical_and(larger == smaller, isinf(larger)), 0, smaller - larger);
  return astype(larger + log1p(exp(gap)), as_float(result_type({x, y})));
}

Tensor ldexp(const Tensor& x, const Tensor& y) {
  require(is_integer(y.dtype()), "ldexp: expected integer exponents, found {}", y.dtype());
  const DType dtype = as_float(x.dtype());
  const FloatInfo limits = finfo(compute_type(dtype));
  const int highest = std::ilogb(limits.max);
  const int lowest = std::ilogb(limits.smallest_normal);
  // The power itself may not fit, so it comes in three factors. The first two stop a mantissa short
  // of the subnormal numbers, so that only the last product rounds.
  const int step_down = lowest - std::ilogb(limits.eps) + 1;
  Tensor scaled = astype(x, limits.dtype);
  Tensor rest = astype(y, limits.dtype);
  for (int i = 0; i < 2; ++i) {
    const Tensor part =
        where(rest > highest, highest, where(rest < lowest, step_down, zeros({}, limits.dtype)));
    scaled = scaled * exp2(part);
    rest = rest - part;
  }
  return astype(scaled * exp2(clip(rest, lowest, highest)), dtype);
}

Tensor factorial(const Tensor& x) {
  if (is_integer(x.dtype()) || x.dtype() == DType::boolean) {
    constexpr int64_t first_zero = 66;  // 2^64 divides 66!
    const DType dtype = is_unsigned(x.dtype()) ? DType::u64 : DType::i64;
    const Tensor index = astype(clip(x, 0, first_zero), DType::i32);
    return where(x < 0, 0, look_up_factorial(index, dtype, first_zero));
  }
  const Tensor wide = astype(x, compute_type(x.dtype()));
  const int64_t last_finite = wide.dtype() == DType::f64 ? 170 : 34;
  const Tensor index = clip(astype(wide, DType::i32), 0, last_finite);
  const Tensor whole = astype(index, wide.dtype());
  // The second factor is 1, and gives the table the derivatives of gamma.
  const Tensor logarithm = lgamma(where(wide == whole, wide, 0) + 1);
  const Tensor listed =
      look_up_factorial(index, wide.dtype(), last_finite) * exp(logarithm - frozen(logarithm));
  return astype(where(wide == whole, listed, gamma(wide + 1)), x.dtype());
}

}  // namespace turnout
