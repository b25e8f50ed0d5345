#include "ops/random/distributions.h"

#include <cmath>
#include <numbers>

#include "lazy/building.h"
#include "ops/arrays/indexing.h"
#include "turnout/random.h"
#include "turnout/type_info.h"

namespace turnout::random {
namespace {

using lazy::composite;

Tensor word(const Tensor& x) { return astype(x, DType::u64); }
Tensor low(const Tensor& x) { return x & UINT32_MAX; }
Tensor high(const Tensor& x) { return x >> 32; }

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3". A round is one
// 32 x 32 -> 64-bit product, which vector units and GPUs have as an instruction.
Tensor philox_rounds(Tensor first, Tensor second, Tensor key) {
  for (int round = 0; round < 10; ++round) {
    const Tensor product = first * 0xD256D193;
    first = low(high(product) ^ key ^ second);
    second = product;  // its high half, like the key's, is masked off where it is used
    key = key + 0x9E3779B9;
  }
  return first ^ (second << 32);
}

/// `bits`, of which there are `count`, over 2^count.
Tensor fraction(const Tensor& bits, int count, DType dtype) {
  // Signed and narrow integers are the ones that convert in one instruction.
  return astype(astype(bits, count < 32 ? DType::i32 : DType::i64), dtype) * std::ldexp(1, -count);
}

}  // namespace

Tensor philox(const Tensor& counter, const Tensor& key) {
  require(is_integer(counter.dtype()) && is_integer(key.dtype()),
          "philox: expected integers, found {} and {}", counter.dtype(), key.dtype());
  return composite("philox", {}, {word(counter), word(key)},
                   [](const Tensors& in) { return philox_rounds(low(in[0]), high(in[0]), in[1]); });
}

Tensor random_bits(const Tensor& key, const Tensor& like) {
  return composite("random_bits", {}, {key, like}, [](const Tensors& in) {
    const Tensor position = word(reshape_like(count_to(in[1].size()), in[1]));
    // The position's high half joins the key, not the counter. Round keys that were the same for
    // all elements would be computed by kernels of their own.
    const Tensor own_key = in[0] + high(position);
    return philox_rounds(low(position), high(own_key), own_key);
  });
}

Tensor unit_uniform(const Tensor& bits, DType dtype) {
  const int count = 1 - std::ilogb(finfo(dtype).eps);
  return composite("uniform", {count}, {bits}, [=](const Tensors& in) {
    return fraction(in[0] >> (64 - count), count, compute_type(dtype));
  });
}

// By Box and Muller's transform. An f32 needs only one block of bits.
Tensor unit_normal(const std::function<Tensor()>& draw, DType dtype) {
  dtype = compute_type(dtype);
  const int radius_bits = dtype == DType::f64 ? 63 : 40;
  const int angle_bits = dtype == DType::f64 ? 53 : 24;
  Tensors blocks = {draw()};
  if (dtype == DType::f64) blocks.push_back(draw());
  return composite("normal", {radius_bits}, blocks, [=](const Tensors& in) {
    // Half a step keeps the logarithm finite.
    const Tensor level = fraction(in.front() >> (64 - radius_bits), radius_bits, dtype) +
                         std::ldexp(0.5, -radius_bits);
    const Tensor radius = sqrt(log(level) * -2);
    const Tensor turn = in.back() & ((uint64_t{1} << angle_bits) - 1);
    return radius * cos(fraction(turn, angle_bits, dtype) * (2 * std::numbers::pi));
  });
}

Tensor scale_to_range(const Tensor& bits, const Tensor& range) {
  return composite("integers", {}, {bits, word(range)}, [](const Tensors& in) {
    return high(high(in[0]) * in[1] + high(low(in[0]) * in[1]));
  });
}

Tensor scale_to_range(const Tensor& upper, const Tensor& lower, uint64_t range) {
  const Tensors operands = {upper, lower, word(range >> 32), word(range & UINT32_MAX)};
  return composite("wide_integers", {}, operands, [](const Tensors& in) {
    // Long multiplication in base 2^32, of which only the top two digits are kept.
    Tensor next = word(0);
    Tensor top = next;
    for (const Tensor& digit : {low(in[1]), high(in[1]), low(in[0]), high(in[0])}) {
      const Tensor first = digit * in[3] + next;
      const Tensor second = digit * in[2] + top + high(first);
      next = low(second);
      top = high(second);
    }
    return next ^ (top << 32);
  });
}

// Swap-or-not: each round pairs x with (pivot - x) mod count, and a coin that both see decides
// whether they swap. An element stays put through all rounds with a probability of 2^-rounds.
Tensor shuffled(const Tensor& key, const Tensor& like, int64_t axis,
                const std::optional<Tensor>& few) {
  return composite("permutation", {axis}, few ? Tensors{key, like, *few} : Tensors{key, like},
                   [=](const Tensors& in) {
                     constexpr int64_t rounds = 48;
                     const Tensor size = word(in[1].extent(axis));
                     // The first half become pivots, and the second salts.
                     const Tensor bits = random_bits(in[0], count_to(2 * rounds));
                     const Tensor pivots = fmod(bits, size);
                     Tensor x = word(count_to(in.size() == 3 ? in[2].size() : in[1].extent(axis)));
                     for (int64_t round = 0; round < rounds; ++round) {
                       // Of the two differences, the one that wraps around is the larger.
                       const Tensor difference = narrow(pivots, 0, round, 1) - x;
                       const Tensor partner = minimum(difference, difference + size);
                       const Tensor salt = narrow(bits, 0, rounds + round, 1);
                       const Tensor mixed = (maximum(x, partner) ^ salt) * 0xBF58476D1CE4E5B9;
                       const Tensor coin = (mixed ^ high(mixed)) * 0x94D049BB133111EB;
                       x = where(coin < (uint64_t{1} << 63), partner, x);
                     }
                     return astype(x, DType::i64);
                   });
}

}  // namespace turnout::random
