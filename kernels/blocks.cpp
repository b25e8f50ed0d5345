#include "kernels/blocks.h"

#include <algorithm>
#include <array>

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
});

constexpr uint32_t each_byte = 0x01010101;

Register low_half(const Register& word) { return convert(bitcast(convert(word, u16), f16), f32); }

/// Codes and scales are small, and a signed conversion is the one that every processor has.
Register as_real(const Register& small) { return convert(bitcast(small, i32), f32); }

}  // namespace

const BlockFormat& block_format(DType dtype) {
  return *std::ranges::find(formats, dtype, &BlockFormat::dtype);
}

Register BlockDecoder::read(const Size& offset, bool is_half) {
  const auto [entry, is_new] = known_.try_emplace(offset.text());
  if (is_new) entry->second = read_(offset, is_half);
  return entry->second;
}

Register BlockDecoder::field(const Size& offset, const Size& shift, uint32_t mask) {
  const Register word = read(offset);
  return (shift == 0 ? word : word >> builder_.size(shift, variables_, u32)) &
         builder_.integer(u32, mask);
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
    default: {
      const Size word = floor_divide(quad, 32) * 8 + modulo(quad, 8);
      const Register high = field(128 + 4 * word, 2 * modulo(run, 4), 3 * each_byte) << 4;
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
    if (format_.lone_half < 0) return {scale};
    return {.scale = scale, .zero = low_half(read(format_.lone_half, true))};
  }
  if (format_.dtype == q6_k) {
    const Register byte =
        field(192 + 4 * floor_divide(quad, 16), 8 * modulo(floor_divide(quad, 4), 4), 255);
    return {low_half(read(format_.lone_half, true)) * as_real((byte ^ like(byte, 128)) - 128)};
  }
  if (format_.zero != 0) return {low_half(read(format_.lone_half, true))};
  const Register scale = low_half(read(0));
  const Register bias = low_half(read(0) >> 16);
  if (info(format_.dtype).block_elements == format_.run) return {scale, bias};
  const Size run = floor_divide(quad, 8);
  return {scale * six_bits(run, 0), -(bias * six_bits(run, 1))};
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

Registers load_elements(int buffer, DType dtype, const Register& first, int count) {
  Builder& builder = *first.builder;
  const DTypeInfo& type = info(dtype);
  const int quads = std::max(count / 4, 1);
  const Size stretch = index_variable("stretch of a block", type.block_elements / (4 * quads));
  const Register within = first & like(first, type.block_elements - 1);
  const Variables variables = {{name_of(stretch), divide_natural(within, like(first, 4 * quads))}};
  const int halves = type.bytes / 2;
  const Pointer block =
      builder.offset(builder.buffer(buffer, u16),
                     divide_natural(first, like(first, type.block_elements)) * halves);
  BlockDecoder decoder(builder, dtype, variables, [&](const Size& offset, bool is_half) {
    const Pointer at = builder.offset(block, builder.size(floor_divide(offset, 2), variables));
    if (type.bytes % 4 == 0) return builder.load({at.address, u32});
    const Register low = convert(builder.load(at), u32);
    return is_half ? low
                   : low | (convert(builder.load(builder.offset(at, builder.index(1))), u32) << 16);
  });
  Registers values;
  for (int i = 0; i < count; ++i) {
    const Size quad = stretch * quads + (i / 4);
    const BlockDecoder::Scaling scaling = decoder.scaling(quad);
    const Register shift =
        count == 1 ? convert(first & like(first, 3), u32) * 8 : builder.integer(u32, 8 * (i % 4));
    const Register code = (decoder.codes(quad) >> shift) & like(shift, 255);
    const Register scaled = decoder.level(code, scaling) * scaling.scale;
    values.push_back(scaling.bias ? scaled + *scaling.bias : scaled);
  }
  return values;
}

}  // namespace turnout::kernels
