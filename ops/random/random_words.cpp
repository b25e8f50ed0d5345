#include "ops/random/random_words.h"

#include <array>

namespace turnout::random {

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3". A round is one
// 32 x 32 -> 64-bit product, which vector units and GPUs have as an instruction.
Word philox(Word first, Word second, Word key) {
  for (int round = 0; round < 10; ++round) {
    const Word product = first * first.number(0xD256D193);
    first = (product.high() ^ key ^ second).low();
    second = product;  // its high half, like the key's, is masked off where it is used
    key = key + key.number(0x9E3779B9);
  }
  return first ^ (second << 32);
}

Word random_bits(const Word& key, const Shape& shape) {
  GraphBuilder& b = *key.b;
  const Word position{&b, b.cast(b.reshape(b.iota(element_count(shape)), shape), DType::u64)};
  // The position's high half joins the key, not the counter. Round keys that were the same for all
  // elements would be computed by kernels of their own.
  const Word own_key = key + position.high();
  return philox(position.low(), own_key.high(), own_key);
}

Word scale_to_range(const Word& bits, const Word& range) {
  return (bits.high() * range + (bits.low() * range).high()).high();
}

Word scale_to_range(const Word& upper, const Word& lower, const Word& range_high,
                    const Word& range_low) {
  // Long multiplication in base 2^32, of which only the top two digits are kept.
  Word next = upper.number(0);
  Word top = next;
  for (const Word& digit : std::array{lower.low(), lower.high(), upper.low(), upper.high()}) {
    const Word first = digit * range_low + next;
    const Word second = digit * range_high + top + first.high();
    next = second.low();
    top = second.high();
  }
  return next ^ (top << 32);
}

// Swap-or-not: each round pairs x with (pivot - x) mod count, and a coin that both see decides
// whether they swap. An element stays put through all rounds with a probability of 2^-rounds.
Value shuffled(const Word& key, const Size& count) {
  constexpr int64_t rounds = 48;
  GraphBuilder& b = *key.b;
  const Word size{&b, b.cast(b.sizes({count}, {}), DType::u64)};
  // The first half become pivots, and the second salts.
  const Word bits = random_bits(key, {2 * rounds});
  const Word pivots = bits(Op::remainder, size);
  Word x{&b, b.cast(b.iota(count), DType::u64)};
  const auto select = [&](const Word& condition, const Word& yes, const Word& no) {
    return Word{&b, b.apply(Op::select, {condition.value, yes.value, no.value})};
  };
  for (int64_t round = 0; round < rounds; ++round) {
    const Word pivot{&b, b.slice(pivots.value, 0, round, 1)};
    const Word salt{&b, b.slice(bits.value, 0, rounds + round, 1)};
    // Of the two differences, the one that wraps around is the larger.
    const Word difference = pivot(Op::subtract, x);
    const Word partner = difference(Op::minimum, difference + size);
    const Word mixed = (x(Op::maximum, partner) ^ salt) * x.number(0xBF58476D1CE4E5B9);
    const Word coin = (mixed ^ mixed.high()) * x.number(0x94D049BB133111EB);
    x = select(coin(Op::less, x.number(uint64_t{1} << 63)), partner, x);
  }
  return b.cast(x.value, DType::i64);
}

}  // namespace turnout::random
