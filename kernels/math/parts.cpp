#include "kernels/math/parts.h"

#include <cmath>
#include <cstddef>
#include <numbers>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

Register bit_pattern(const Register& x, uint64_t pattern) {
  return x.builder->integer(format_of(x).bits, static_cast<int64_t>(pattern));
}

}  // namespace

const Format& format_of(const Register& x) {
  static constexpr Format narrow{DType::i32, 23, 127, 104};
  static constexpr Format wide{DType::i64, 52, 1023, 746};
  return x.dtype() == DType::f64 ? wide : narrow;
}

Register horner(const Register& x, const Coefficients& coefficients) {
  Register sum = like(x, static_cast<double>(coefficients.back()));
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = fma(sum, x, like(x, static_cast<double>(coefficients[i])));
  }
  return sum;
}

Register approximate(const Register& x, long double (*function)(long double), double low,
                     double high, int degree) {
  const int count = degree + 1;
  const long double middle = (low + high) / 2;
  const long double radius = (high - low) / 2;
  const auto angle = [&](int node) {
    return std::numbers::pi_v<long double> * (node + 0.5L) / count;
  };
  std::vector<long double> values(count);
  for (int node = 0; node < count; ++node) {
    values[node] = function(middle + (radius * std::cos(angle(node))));
  }
  Coefficients sum(count);
  Coefficients chebyshev(count + 1);
  Coefficients previous(count + 1);
  chebyshev[0] = 1;
  for (int order = 0; order < count; ++order) {
    long double weight = 0;
    for (int node = 0; node < count; ++node) {
      weight += values[node] * std::cos(order * angle(node));
    }
    weight *= (order == 0 ? 1.0L : 2.0L) / count;
    Coefficients next(count + 1);
    for (int power = 0; power < count; ++power) {
      sum[power] += weight * chebyshev[power] / std::pow(radius, power);
      next[power] -= previous[power];
      next[power + 1] += (order == 0 ? 1 : 2) * chebyshev[power];
    }
    previous = std::exchange(chebyshev, next);
  }
  // Near zero the powers of x itself are as accurate, and save a subtraction.
  if (low != 0 || degree > 4) return horner(x - static_cast<double>(middle), sum);
  for (int first = 0; first < degree; ++first) {
    for (int power = degree - 1; power >= first; --power) sum[power] -= middle * sum[power + 1];
  }
  return horner(x, sum);
}

Register to_bits(const Register& x) { return bitcast(x, format_of(x).bits); }

Register sign_bit(const Register& x) {
  return to_bits(x) & bit_pattern(x, uint64_t{1} << ((8 * byte_width(x.dtype())) - 1));
}

Register with_sign_of(const Register& x, const Register& magnitude) {
  return bitcast(to_bits(magnitude) | sign_bit(x), x.dtype());
}

Register leading_half(const Register& x) {
  const int dropped = (format_of(x).mantissa / 2) + 1;
  return bitcast(to_bits(x) & bit_pattern(x, ~uint64_t{0} << dropped), x.dtype());
}

std::pair<double, double> split_constant(const Register& x, long double number) {
  const auto high = by_width<double>(x, static_cast<float>(number), static_cast<double>(number));
  return {high, static_cast<double>(number - high)};
}

Register pin(const Register& value) {
  if (is_float(value.dtype())) return bitcast(pin(to_bits(value)), value.dtype());
  return value.builder->effect(value.type,
                               fmt::format("arith.ori {0}, {0} : {1}", value, value.type));
}

Register rarely(const Register& is_rare, const Register& usual,
                const std::function<Register()>& rare) {
  return usual.builder->if_else(
      fold_lanes(is_rare, maximum), [&] { return Registers{select(is_rare, rare(), usual)}; },
      [&] { return Registers{usual}; })[0];
}

Register rounding_shift(const Register& x) {
  return like(x, std::ldexp(1.5, format_of(x).mantissa));
}

}  // namespace turnout::kernels
