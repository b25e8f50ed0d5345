#include "kernels/blocks.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/blocks.h"
#include "ir/views.h"
#include "kernels/arithmetic.h"
#include "kernels/formula.h"

namespace turnout::kernels {
namespace {

using enum DType;

constexpr auto formats = std::to_array<BlockFormat>({
    {q4_0, 4, 8, 32, 0},
    {q4_1, 4, 0, 32, -1},
    {q5_0, 5, 16, 32, 0},
    {q5_1, 5, 0, 32, -1},
    {q8_0, 8, 128, 32, 0},
    {q4_k, 4, 0, 32, -1},
    {q5_k, 5, 0, 32, -1},
    {q6_k, 6, 32, 16, 208},
    {q4_32, 4, 0, 32, 0, 2},
    {q4_64, 4, 0, 32, 0, 2},
    {q8_32, 8, 0, 32, 0, 2},
    {nf4_32, 4, 0, 32, -1, 0},
    {fp4_32, 4, 0, 32, -1, 0},
    {q2_k, 2, 0, 16, -1, -1, 80},
    {q3_k, 3, 4, 16, 108},
    // These codes are what the stored ones stand for.
    {iq4_nl, 8, 128, 32, 0},
    {iq4_xs, 8, 128, 32, -1},
    {iq3_s, 5, 16, 32, 0},
    {mxfp4, 5, 12, 32, 0},
});

constexpr uint32_t each_byte = 0x01010101;

Register low_half(const Register& word) { return convert(bitcast(convert(word, u16), f16), f32); }

/// Codes and scales are small, and a signed conversion is the one that every processor has.
Register as_real(const Register& small) { return convert(bitcast(small, i32), f32); }

/// Each of the four low bits, in its own byte.
Register spread_bits(const Register& four) { return (four * 0x00204081) & like(four, each_byte); }

}  // namespace

const BlockFormat& block_format(DType dtype) {
  return *std::ranges::find(formats, dtype, &BlockFormat::dtype);
}

Register BlockDecoder::read(const Size& offset, bool is_lone) {
  const auto [entry, is_new] = known_.try_emplace(offset.text());
  if (is_new) entry->second = read_(offset, is_lone);
  return entry->second;
}

Register BlockDecoder::field(const Size& offset, const Size& shift, uint32_t mask) {
  const Register word = read(offset);
  return (shift == 0 ? word : word >> builder_.size(shift, variables_, u32)) &
         builder_.integer(u32, mask);
}

Register BlockDecoder::bits(int offset, const Size& first, int count) {
  return field(offset + 4 * floor_divide(first, 32), modulo(first, 32), (1U << count) - 1);
}

Register BlockDecoder::as_levels(const Register& nibbles) const {
  std::array<uint8_t, 16> table{};
  std::ranges::transform(whole_levels(format_.dtype), table.begin(),
                         [&](int level) { return level + format_.zero; });
  return builder_.pick_bytes(table, nibbles);
}

Register BlockDecoder::codes(const Size& quad) {
  // So many words hold one stretch of elements in their low nibbles, and the next in the high ones.
  const auto nibbles = [&](int offset, int words) {
    const Size word = floor_divide(quad, 2 * words) * words + modulo(quad, words);
    return field(offset + 4 * word, 4 * modulo(floor_divide(quad, words), 2), 15 * each_byte);
  };
  const auto five_bits = [&](int offset) {
    const Register spread = field(offset, 4 * quad, 15) * 0x02040810;  // each bit to its byte
    return nibbles(offset + 4, 4) | (spread & like(spread, 16 * each_byte));
  };
  const Size run = floor_divide(quad, 8);
  const auto two_bits = [&](int offset) {
    const Size word = floor_divide(quad, 32) * 8 + modulo(quad, 8);
    return field(offset + 4 * word, 2 * modulo(run, 4), 3 * each_byte);
  };
  switch (format_.dtype) {
    case q4_0: return nibbles(2, 4);
    case q4_1:
    case nf4_32:
    case fp4_32: return nibbles(4, 4);
    case q4_32:
    case q4_64: return nibbles(6, 4);
    case q8_32: return read(6 + 4 * quad);
    case q5_0: return five_bits(2);
    case q5_1: return five_bits(4);
    case q8_0: return read(2 + 4 * quad) ^ builder_.integer(u32, 128 * each_byte);
    case q4_k: return nibbles(16, 8);
    case q5_k: {
      const Register high = field(16 + 4 * modulo(quad, 8), run, each_byte) << 4;
      return nibbles(48, 8) | high;
    }
    case q2_k: return two_bits(16);
    case q3_k: {
      const Register high = field(4 * modulo(quad, 8), run, each_byte) << 2;
      return two_bits(32) | high;
    }
    case iq4_nl: return as_levels(nibbles(2, 4));
    case iq4_xs: return as_levels(nibbles(8, 4));
    case mxfp4: return as_levels(nibbles(1, 4));
    case iq3_s: {
      const Register high = bits(66, quad, 1) << 8;
      const Register magnitudes = builder_.entry_of(magnitude_grid(), bits(2, 8 * quad, 8) | high);
      const Register negative = magnitudes & (spread_bits(bits(74, 4 * quad, 4)) * 255);
      return (magnitudes + (16 * each_byte)) - (negative << 1);
    }
    default: {
      const Register high = two_bits(128) << 4;
      return nibbles(0, 16) | high;
    }
  }
}

/// The first four runs have theirs in whole bytes, whose spare bits are the top of the others'.
Register BlockDecoder::six_bits(const Size& run, int which) {
  const Size shift = 8 * modulo(run, 4);
  const Register own = field(4 + (4 * which), shift, 255);
  const Register late = field(12, shift + (4 * which), 15) | ((own >> 6) << 4);
  return as_real(select(builder_.size(run, variables_) < 4, own & like(own, 63), late));
}

BlockDecoder::Scaling BlockDecoder::scaling(const Size& quad) {
  if (format_.single >= 0) {
    const Register scale = bitcast(read(format_.single), f32);
    if (format_.lone < 0) return {scale};
    return {.scale = scale, .zero = low_half(read(format_.lone, true))};
  }
  const Register stored = format_.lone < 0 ? read(format_.halves) : read(format_.lone, true);
  if (format_.dtype == mxfp4) {  // 2 to the byte less 128, which is subnormal for two of them
    const Register byte = stored & like(stored, 255);
    return {bitcast(select(byte < 2, (byte + 1) << 21, (byte - 1) << 23), f32)};
  }
  const Register scale = low_half(stored);
  const auto bias = [&] { return low_half(stored >> 16); };
  const Size run = floor_divide(quad, format_.run / 4);
  switch (format_.dtype) {
    case q4_1:
    case q5_1: return {scale, bias()};
    case q4_k:
    case q5_k: return {scale * six_bits(run, 0), -(bias() * six_bits(run, 1))};
    case q2_k: {
      const Register both = bits(0, 8 * run, 8);
      return {scale * as_real(both & like(both, 15)), -(bias() * as_real(both >> 4))};
    }
    case q3_k: {
      const Register low = field(96 + 4 * modulo(floor_divide(run, 4), 2),
                                 8 * modulo(run, 4) + 4 * floor_divide(run, 8), 15);
      const Register high = field(104, 8 * modulo(run, 4) + 2 * floor_divide(run, 4), 3);
      return {scale * as_real((low | (high << 4)) - 32)};
    }
    case q6_k: {
      const Register byte = bits(192, 8 * run, 8);
      return {scale * as_real((byte ^ like(byte, 128)) - 128)};
    }
    case iq4_xs: {
      const Register low = field(4, 4 * run, 15);
      return {scale * as_real((low | (field(0, 16 + 2 * run, 3) << 4)) - 32)};
    }
    case iq3_s: return {scale * as_real((field(106, 4 * run, 15) << 1) + 1)};
    default: return {scale};
  }
}

Register BlockDecoder::level(const Register& code, const Scaling& scaling) const {
  if (scaling.zero) return as_real(code) - *scaling.zero;
  Registers choices;
  for (const float value : codebook(format_.dtype)) choices.push_back(builder_.real(f32, value));
  if (choices.empty()) return as_real(code - format_.zero);
  // Each bit of the code halves the choice.
  for (int bit = 1; choices.size() > 1; bit *= 2) {
    const Register is_clear = equal(code & like(code, bit), 0);
    for (std::size_t i = 0; i < choices.size(); i += 2)
      choices[i / 2] = select(is_clear, choices[i], choices[i + 1]);
    choices.resize(choices.size() / 2);
  }
  return choices[0];
}

Registers BlockDecoder::levels(const Register& codes, const Scaling& scaling) const {
  Registers found;
  for (int i = 0; i < 4; ++i) {
    if (!codebook(format_.dtype).empty()) {
      found.push_back(level((codes >> (8 * i)) & like(codes, 255), scaling));
      continue;
    }
    // The byte stays where it is, in the fraction of a power of two that makes it count in ones.
    const int shift = 8 * (i % 2);
    const auto power = static_cast<float>(1 << (23 - shift));
    const Register byte = (i < 2 ? codes : codes >> 16) & like(codes, 255 << shift);
    const Register sum = bitcast(byte | like(codes, std::bit_cast<uint32_t>(power)), f32);
    const Register code = sum - (double{power} + format_.zero);
    found.push_back(scaling.zero ? code - *scaling.zero : code);
  }
  return found;
}

Registers load_elements(int buffer, DType dtype, const Register& first, int count) {
  Builder& builder = *first.builder;
  const DTypeInfo& type = info(dtype);
  const int quads = std::max(count / 4, 1);
  const Size stretch = index_variable("stretch of a block", type.block_elements / (4 * quads));
  const Register within = first & like(first, type.block_elements - 1);
  const Variables variables = {{name_of(stretch), divide_natural(within, like(first, 4 * quads))}};
  // A GPU reads only what is aligned, so a word may come in pieces.
  const int piece = type.bytes % 2 == 0 ? 2 : 1;
  const int pieces = type.bytes / piece;
  const Pointer block =
      builder.offset(builder.buffer(buffer, piece == 2 ? u16 : u8),
                     divide_natural(first, like(first, type.block_elements)) * pieces);
  BlockDecoder decoder(builder, dtype, variables, [&](const Size& offset, bool is_lone) {
    const Pointer at = builder.offset(block, builder.size(floor_divide(offset, piece), variables));
    if (type.bytes % 4 == 0) return builder.load({at.address, u32});
    Register word = convert(builder.load(at), u32);
    for (int i = 1; i < 4 / piece && !is_lone; ++i) {
      const Register next = convert(builder.load(builder.offset(at, builder.index(i))), u32);
      word = word | (next << (8 * piece * i));
    }
    return word;
  });
  Registers values;
  for (int i = 0; i < count; ++i) {
    const Size quad = stretch * quads + (i / 4);
    const BlockDecoder::Scaling scaling = decoder.scaling(quad);
    const Register codes = decoder.codes(quad);
    const auto lone_level = [&] {
      const Register shift = convert(first & like(first, 3), u32) * 8;
      return decoder.level((codes >> shift) & like(shift, 255), scaling);
    };
    const Register scaled =
        (count == 1 ? lone_level() : decoder.levels(codes, scaling)[i % 4]) * scaling.scale;
    values.push_back(scaling.bias ? scaled + *scaling.bias : scaled);
  }
  return values;
}

}  // namespace turnout::kernels
