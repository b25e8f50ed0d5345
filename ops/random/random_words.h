// The integer arithmetic behind random numbers, on u64 values of a graph.
#pragma once

#include "ir/builder.h"

namespace turnout::random {

/// A u64 Value with operators.
struct Word {
  GraphBuilder* b;
  Value value;

  Word operator()(Op op, const Word& other) const {
    return {b, b->apply(op, {value, other.value})};
  }
  Word number(uint64_t x) const {
    return {b, b->constant(Array::of_integers(DType::u64, {}, {static_cast<int64_t>(x)}))};
  }
  Word operator+(const Word& other) const { return (*this)(Op::add, other); }
  Word operator*(const Word& other) const { return (*this)(Op::multiply, other); }
  Word operator^(const Word& other) const { return (*this)(Op::bitwise_xor, other); }
  Word operator<<(int count) const { return (*this)(Op::shift_left, number(count)); }
  Word operator>>(int count) const { return (*this)(Op::shift_right, number(count)); }
  Word low() const { return (*this)(Op::bitwise_and, number(UINT32_MAX)); }
  Word high() const { return *this >> 32; }
};

/// Philox2x32-10 of two 32-bit words, under the low half of `key`.
Word philox(Word first, Word second, Word key);

/// 64 random bits for each element of `shape`.
Word random_bits(const Word& key, const Shape& shape);

/// `bits` / 2^64 * `range`, rounded down, for a range of at most 2^32.
Word scale_to_range(const Word& bits, const Word& range);
/// The same for the 128 bits `upper` and `lower`, and any range, given by its halves.
Word scale_to_range(const Word& upper, const Word& lower, const Word& range_high,
                    const Word& range_low);

/// 0 to `count` - 1 as i64, shuffled.
Value shuffled(const Word& key, const Size& count);

}  // namespace turnout::random
