#include "base/blocks.h"

#include <array>
#include <cmath>
#include <cstring>

namespace turnout {
namespace {

class Block {
 public:
  explicit Block(const std::byte* start) : start_(start) {}

  int byte(int offset) const { return static_cast<int>(start_[offset]); }
  int signed_byte(int offset) const { return (byte(offset) ^ 128) - 128; }
  int bits(int offset, int first, int count) const {
    return (byte(offset) >> first) & ((1 << count) - 1);
  }

  float half(int offset) const {
    const int exponent = bits(offset + 1, 2, 5);
    const int fraction = byte(offset) + (256 * bits(offset + 1, 0, 2));
    float magnitude = exponent == 0
                          ? std::ldexp(static_cast<float>(fraction), -24)
                          : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
    if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
    return byte(offset + 1) < 128 ? magnitude : -magnitude;
  }

  float single(int offset) const {
    float value = 0;
    std::memcpy(&value, start_ + offset, sizeof value);
    return value;
  }

  /// Each `run` bytes hold that many elements in their low halves, and the next in their high ones.
  int nibble(int offset, int run, int i) const {
    return bits(offset + (i / (2 * run) * run) + (i % run), 4 * (i / run % 2), 4);
  }

  int five_bits(int offset, int i) const {
    return nibble(offset + 4, 16, i) + (16 * bits(offset + (i / 8), i % 8, 1));
  }

  /// Twelve bytes hold a scale and a minimum of six bits for each 32 elements.
  float in_part(int i, int code) const {
    const int part = i / 32;
    const auto factor = [&](int which) {
      const int own = 4 + (4 * which) + (part % 4);
      const int six_bits =
          part < 4 ? bits(own, 0, 6) : bits(8 + part, 4 * which, 4) + (16 * bits(own, 6, 2));
      return half(2 * which) * static_cast<float>(six_bits);
    };
    return (factor(0) * static_cast<float>(code)) - factor(1);
  }

 private:
  const std::byte* start_;
};

}  // namespace

std::span<const float> codebook(DType dtype) {
  // Quantiles of the normal distribution, and floats with two bits of exponent, as bitsandbytes
  // defines them.
  static constexpr auto normal = std::to_array<float>(
      {-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
       -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
       0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
       0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F});
  static constexpr auto floats = [] {
    std::array<float, 16> values = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
    for (std::size_t i = 0; i < 8; ++i) values.at(i + 8) = -(values.at(i) /= 12);
    return values;
  }();
  if (dtype == DType::nf4_32) return normal;
  return dtype == DType::fp4_32 ? floats : std::span<const float>();
}

float decode_element(DType dtype, const std::byte* blocks, int64_t position) {
  const DTypeInfo& type = info(dtype);
  const Block block(blocks + (position / type.block_elements * type.bytes));
  const auto i = static_cast<int>(position % type.block_elements);
  const auto scaled = [&](int code) { return block.half(0) * static_cast<float>(code); };
  const auto from_zero = [&](int code) {
    return (static_cast<float>(code) - block.half(0)) * block.single(2);
  };
  switch (dtype) {
    case DType::q4_32:
    case DType::q4_64: return from_zero(block.nibble(6, 16, i));
    case DType::q8_32: return from_zero(block.byte(6 + i));
    case DType::nf4_32:
    case DType::fp4_32: return codebook(dtype)[block.nibble(4, 16, i)] * block.single(0);
    case DType::q4_0: return scaled(block.nibble(2, 16, i) - 8);
    case DType::q4_1: return scaled(block.nibble(4, 16, i)) + block.half(2);
    case DType::q5_0: return scaled(block.five_bits(2, i) - 16);
    case DType::q5_1: return scaled(block.five_bits(4, i)) + block.half(2);
    case DType::q8_0: return scaled(block.signed_byte(2 + i));
    case DType::q4_k: return block.in_part(i, block.nibble(16, 32, i));
    case DType::q5_k:
      return block.in_part(i,
                           block.nibble(48, 32, i) + (16 * block.bits(16 + (i % 32), i / 32, 1)));
    default: {
      const int high = block.bits(128 + (i / 128 * 32) + (i % 32), 2 * (i / 32 % 4), 2);
      const float scale = block.half(208) * static_cast<float>(block.signed_byte(192 + (i / 16)));
      return scale * static_cast<float>(block.nibble(0, 64, i) + (16 * high) - 32);
    }
  }
}

}  // namespace turnout
