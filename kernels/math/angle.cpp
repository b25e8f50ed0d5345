#include "kernels/math/angle.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numbers>

#include "kernels/arithmetic.h"
#include "kernels/math/functions.h"
#include "kernels/math/parts.h"

namespace turnout::kernels {
namespace {

/// A positive number with more fraction bits than the largest f64 needs of 2/pi.
class LongNumber {
 public:
  /// Becomes `whole` + itself * `numerator` / `denominator`.
  void step(uint64_t whole, uint64_t numerator, uint64_t denominator) {
    uint64_t carry = 0;
    for (std::size_t i = digits_.size(); i-- > 0;) {
      carry += digits_[i] * numerator;
      digits_[i] = static_cast<uint32_t>(carry);
      carry >>= 32;
    }
    for (uint32_t& digit : digits_) {
      carry = (carry << 32) + digit;
      digit = carry / denominator;
      carry %= denominator;
    }
    digits_[0] += whole;
  }

  /// `count` bits, from the one of weight 2^-`first` downward.
  uint64_t bits(int first, int count) const {
    uint64_t result = 0;
    for (int at = first + 31; at < first + 31 + count; ++at) {
      const bool stored = at >= 0 && at < 32 * length;
      result = (result << 1) | (stored ? (digits_[at / 32] >> (31 - (at % 32))) & 1 : 0);
    }
    return result;
  }

  static constexpr int length = 44;

 private:
  std::array<uint32_t, length> digits_{};  // the integer part first
};

/// Euler's sum of n! / (2n + 1)!!, which gains a bit a term.
const LongNumber& half_pi() {
  static const LongNumber number = [] {
    LongNumber sum;
    for (int n = 32 * LongNumber::length; n >= 0; --n) sum.step(1, n + 1, (2 * n) + 3);
    return sum;
  }();
  return number;
}

/// Ramanujan's sum of (42n + 5) C(2n, n)^3 / 2^(12n + 3), which gains six bits a term.
const LongNumber& two_over_pi() {
  static const LongNumber number = [] {
    LongNumber sum;
    for (int n = 6 * LongNumber::length; n >= 0; --n) {
      for (const int whole : {0, 0, (42 * n) + 5}) sum.step(whole, (2 * n) + 1, 8 * (n + 1));
    }
    sum.step(0, 1, 8);
    return sum;
  }();
  return number;
}

/// So short that the product of such a piece of pi/2 and a count of quadrants is exact.
int piece_bits(const Register& x) { return by_width(x, 12, 33); }

/// Cody and Waite's method, which subtracts pi/2 in pieces.
Angle reduce_small(const Register& x) {
  const int width = piece_bits(x);
  const auto minus_piece = [&](int number, int count) {
    const int first = number * width;
    return like(x,
                -std::ldexp(static_cast<double>(half_pi().bits(first, count)), 1 - first - count));
  };
  const Register shift = rounding_shift(x);
  const Register shifted = fma(x, like(x, 2 * std::numbers::inv_pi), shift);
  const Register n = shifted - shift;
  const Register head = fma(n, minus_piece(0, width), x);
  // For f32 this step is exact as well. For f64 it may round, like the next.
  const Register second = fma(n, minus_piece(1, width), head);
  const Register third = fma(n, minus_piece(2, width), second);
  Register lost = fma(n, minus_piece(2, width), second - third);
  if (x.dtype() == DType::f64) lost = lost + fma(n, minus_piece(1, width), head - second);
  return {to_bits(shifted), third + fma(n, minus_piece(3, 64), lost)};
}

Register word(Builder& builder, uint64_t bits) {
  return builder.integer(DType::u64, static_cast<int64_t>(bits));
}

/// The upper word of the product of two u64.
Register multiply_high(const Register& a, const Register& b) {
  const Register mask = word(*a.builder, UINT32_MAX);
  const Register a_low = a & mask;
  const Register b_low = b & mask;
  const Register a_high = a >> 32;
  const Register b_high = b >> 32;
  const Register first = fma(a_high, b_low, (a_low * b_low) >> 32);
  const Register second = fma(a_low, b_high, first & mask);
  const Register upper = fma(a_high, b_high, first >> 32);
  return upper + (second >> 32);
}

/// `count` words of 2/pi, from the bit of weight 2^(63 - `position`), which is at most `last`.
Registers window_of_two_over_pi(const Register& position, int last, int count) {
  // Each bit of the position halves the candidates, so there is no table in memory.
  const int choices = static_cast<int>(std::bit_ceil((last / 64) + 1U));
  Registers words;
  for (int i = 0; i <= (last / 64) + count; ++i) {
    words.push_back(word(*position.builder, two_over_pi().bits((64 * i) - 63, 64)));
  }
  for (int distance = choices / 2; distance > 0; distance /= 2) {
    const Register stays = equal(position & like(position, 64 * distance), 0);
    for (int i = 0; i < distance + count && i + distance < std::ssize(words); ++i) {
      words[i] = select(stays, words[i], words[i + distance]);
    }
  }
  const Register offset = position & like(position, 63);
  Registers window;
  for (int i = 0; i < count; ++i) {
    const Register upper = words[i] << offset;
    window.push_back(upper | ((words[i + 1] >> 1) >> (63 - offset)));
  }
  return window;
}

/// Payne and Hanek's method. It multiplies the mantissa by only those bits of 2/pi that neither
/// make whole turns nor are too small to count.
Angle reduce_large(const Register& bits, DType dtype) {
  Builder& builder = *bits.builder;
  const Register one = builder.real(dtype, 1);
  const Format& format = format_of(one);
  const bool wide = dtype == DType::f64;
  const uint64_t leading = uint64_t{1} << format.mantissa;
  const Register mantissa = (bits & word(builder, leading - 1)) | word(builder, leading);
  const int origin = 62 - format.bias - format.mantissa;
  const Registers window = window_of_two_over_pi((bits >> format.mantissa) + origin,
                                                 (2 * format.bias) + origin, wide ? 3 : 2);

  // The count of quadrants modulo 4, with 62 fraction bits in `upper` and 64 more in `lower`.
  Register upper = fma(mantissa, window[0], multiply_high(mantissa, window[1]));
  Register lower = word(builder, 0);
  if (wide) {
    const Register product = mantissa * window[1];
    lower = product + multiply_high(mantissa, window[2]);
    upper = upper + convert(lower < product, DType::u64);
  }
  const Register quadrant = convert(((upper >> 61) + 1) >> 1, format.bits);

  // From half a quadrant on, the rest is negative, and the complement is its magnitude.
  const Register flip = bitcast(bitcast(upper << 2, DType::i64) >> 63, DType::u64);
  const Register carried = lower >> 62;
  const Register fraction = ((upper << 2) | carried) ^ flip;
  const Register right_angle = word(builder, half_pi().bits(0, 64));
  Register rest = convert(multiply_high(fraction, right_angle), dtype);
  if (wide) {
    const Register middle = convert(fraction * right_angle, dtype);
    const Register least = convert(multiply_high((lower << 2) ^ flip, right_angle), dtype);
    rest = rest + (middle + least) * 0x1p-64;
  }
  rest = rest * 0x1p-63;
  const Register negated = -rest;
  return {quadrant, select(equal(flip, 0), rest, negated)};
}

}  // namespace

Angle reduce_radians(const Register& x) {
  Builder& builder = *x.builder;
  const Format& format = format_of(x);
  const Angle small = reduce_small(x);
  const Register large = std::ldexp(1.5, format.mantissa + 1 - piece_bits(x)) < x;
  const auto in_full = [&] {
    const Register bits = pin(to_bits(x));
    const Angle angle = reduce_large(convert(bits, DType::u64), x.dtype());
    const Register rest = select(bits < to_bits(like(x, INFINITY)), angle.rest, like(x, NAN));
    return Registers{select(large, angle.quadrant, small.quadrant),
                     select(large, rest, small.rest)};
  };
  const Registers parts = builder.if_else(fold_lanes(large, maximum), in_full,
                                          [&] { return Registers{small.quadrant, small.rest}; });
  return {parts[0], parts[1]};
}

Angle reduce_half_turns(const Register& x) {
  const Register within_turn = x - round(x * 0.5) * 2;
  const Register shift = rounding_shift(x);
  const Register shifted = within_turn * 2 + shift;
  return {to_bits(shifted), (within_turn - (shifted - shift) * 0.5) * std::numbers::pi};
}

}  // namespace turnout::kernels
