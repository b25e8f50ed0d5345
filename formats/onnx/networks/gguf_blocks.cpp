// DequantizePacked: the block formats of GGUF, decoded for all blocks at once.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/blocks.h"
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

/// Reads fields of the blocks. Everything is [blocks, elements], and integers are i32.
struct Blocks {
  Tensor all;

  Tensor bytes(int64_t offset, int64_t count) const {
    return astype(narrow(all, 1, offset, count), DType::i32);
  }
  Tensor signed_bytes(int64_t offset, int64_t count) const {
    return astype(bytes(offset, count), DType::i8);
  }
  Tensor word(int64_t offset) const { return bytes(offset, 1) | (bytes(offset + 1, 1) << 8); }
  Tensor half(int64_t offset) const {
    return astype(bitcast(astype(word(offset), DType::u16), DType::f16), DType::f32);
  }
  Tensor single(int64_t offset) const {
    return bitcast(word(offset) | (word(offset + 2) << 16), DType::f32);
  }
  /// Each `run` bytes give the lowest `bits` of all of them, then the next `bits`, and so on.
  Tensor fields(int64_t offset, int64_t count, int bits, int64_t run) const {
    const Tensor shifts = expand_dims(astype(count_to(8 / bits), DType::i32), 1) * bits;
    const Tensor runs = expand_dims(split_axis(bytes(offset, count), 1, count / run), 2);
    return merge_axes(merge_axes((runs >> shifts) & ((1 << bits) - 1), 1), 1);
  }
  Tensor table(const std::vector<double>& values) const {
    return Tensor(Array::of_reals(DType::f32, {std::ssize(values)}, values));
  }
};

/// Each element of `few` combines with its share of `many`.
Tensor by_parts(Op op, const Tensor& many, const Tensor& few) {
  const Tensor parts = split_axis(astype(many, DType::f32), 1, few.extent(1));
  return merge_axes(promoted_elementwise(op, {parts, expand_dims(few, 2)}), 1);
}

Tensor times(const Tensor& codes, const Tensor& scales) {
  return by_parts(Op::multiply, codes, scales);
}

Tensor five_bits(const Blocks& b, int64_t offset) {
  return b.fields(offset + 4, 16, 4, 16) | (b.fields(offset, 4, 1, 1) << 4);
}

/// The whole numbers that the `codes` of a block type stand for.
Tensor levels_of(const Blocks& b, DType dtype, const Tensor& codes) {
  const std::span<const int8_t> levels = whole_levels(dtype);
  return take(b.table(std::vector<double>(levels.begin(), levels.end())), codes);
}

/// Eight scales and eight minima of six bits lie in twelve bytes.
Tensor with_six_bit_scales(const Blocks& b, const Tensor& codes) {
  const auto factors = [&](int64_t which) {
    const Tensor first = b.bytes(4 + (4 * which), 4);
    const Tensor second = narrow(b.fields(12, 4, 4, 4), 1, 4 * which, 4) | ((first >> 6) << 4);
    return times(concat({first & 63, second}, 1), b.half(2 * which));
  };
  return by_parts(Op::subtract, times(codes, factors(0)), factors(1));
}

Tensor q4_0(const Blocks& b) { return times(b.fields(2, 16, 4, 16) - 8, b.half(0)); }
Tensor q4_1(const Blocks& b) { return times(b.fields(4, 16, 4, 16), b.half(0)) + b.half(2); }
Tensor q5_0(const Blocks& b) { return times(five_bits(b, 2) - 16, b.half(0)); }
Tensor q5_1(const Blocks& b) { return times(five_bits(b, 4), b.half(0)) + b.half(2); }
Tensor q8_0(const Blocks& b) { return times(b.signed_bytes(2, 32), b.half(0)); }
Tensor q8_1(const Blocks& b) { return times(b.signed_bytes(4, 32), b.half(0)); }
Tensor q1_0(const Blocks& b) { return times((b.fields(2, 16, 1, 1) * 2) - 1, b.half(0)); }
Tensor q2_0(const Blocks& b) { return times(b.fields(2, 16, 2, 1) - 1, b.half(0)); }
Tensor q8_k(const Blocks& b) { return times(b.signed_bytes(4, 256), b.single(0)); }
Tensor q4_k(const Blocks& b) { return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }
Tensor q5_k(const Blocks& b) {
  return with_six_bit_scales(b, b.fields(48, 128, 4, 32) | (b.fields(16, 32, 1, 32) << 4));
}

Tensor q2_k(const Blocks& b) {
  const Tensor scaled = times(b.fields(16, 64, 2, 32), times(b.bytes(0, 16) & 15, b.half(80)));
  return by_parts(Op::subtract, scaled, times(b.bytes(0, 16) >> 4, b.half(82)));
}

Tensor q3_k(const Blocks& b) {
  const Tensor codes = b.fields(32, 64, 2, 32) | (b.fields(0, 32, 1, 32) << 2);
  const Tensor scales = b.fields(96, 8, 4, 8) | (b.fields(104, 4, 2, 4) << 4);
  return times(codes - 4, times(scales - 32, b.half(108)));
}

Tensor q6_k(const Blocks& b) {
  const Tensor codes = b.fields(0, 128, 4, 64) | (b.fields(128, 64, 2, 32) << 4);
  return times(codes - 32, times(b.signed_bytes(192, 16), b.half(208)));
}

Tensor iq4_nl(const Blocks& b) {
  return times(levels_of(b, DType::iq4_nl, b.fields(2, 16, 4, 16)), b.half(0));
}

Tensor iq4_xs(const Blocks& b) {
  const Tensor scales = b.fields(4, 4, 4, 1) | (b.fields(2, 2, 2, 1) << 4);
  return times(levels_of(b, DType::iq4_nl, b.fields(8, 128, 4, 16)), times(scales - 32, b.half(0)));
}

/// A byte is a fraction of 256, whose first digits in base 3 are the codes.
Tensor tq1_0(const Blocks& b) {
  const auto digits = [&](int64_t offset, int64_t count, int64_t places) {
    const Tensor powers = narrow(astype(b.table({1, 3, 9, 27, 81}), DType::i32), 0, 0, places);
    const Tensor fractions =
        (expand_dims(b.bytes(offset, count), 1) * expand_dims(powers, 1)) & 255;
    return merge_axes((fractions * 3) >> 8, 1);
  };
  const Tensor codes = concat({digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)}, 1);
  return times(codes - 1, b.half(52));
}

Tensor tq2_0(const Blocks& b) { return times(b.fields(0, 64, 2, 32) - 1, b.half(64)); }

/// The levels are twice the values of float4e2m1, so the scales are halved.
Tensor mxfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) scales[code] = std::ldexp(1, code - 128);
  return times(levels_of(b, DType::mxfp4, b.fields(1, 16, 4, 16)),
               take(b.table(scales), b.bytes(0, 1)));
}

/// A scale is half of an f8e4m3 without a sign, and 0 in place of NaN.
Tensor nvfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = (code / 8) % 16;
    const int steps = (code % 8) + (exponent > 0 ? 8 : 0);
    scales[code] = code == 127 ? 0 : std::ldexp(steps, std::max(exponent, 1) - 11);
  }
  return times(levels_of(b, DType::mxfp4, b.fields(4, 32, 4, 8)),
               take(b.table(scales), b.bytes(0, 4)));
}

struct Format {
  std::string_view name;
  int64_t elements, bytes;
  Tensor (*decode)(const Blocks&);
};

constexpr auto formats = std::to_array<Format>({
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
});

Tensor dequantize_packed(Call& call) {
  const std::string_view name = call.text("format", "");
  const auto* const format = std::ranges::find(formats, name, &Format::name);
  if (format == formats.end()) fail(ErrorCode::unsupported, "format '{}' is not supported", name);
  const Extents extents = call.integers("shape");
  expect(
      !extents.empty() && std::ranges::min(extents) >= 0 && extents.back() % format->elements == 0,
      "the shape {} does not end in whole blocks of {}", to_string(to_shape(extents)),
      format->elements);
  const Size count = floor_divide(element_count(to_shape(extents)), format->elements);
  const Tensor bytes = with_shape(call.tensor(0), {count * format->bytes}, "the input");
  expect(bytes.dtype() == DType::u8, "expected u8, found {}", bytes.dtype());
  return astype(
      reshape(format->decode({reshape(bytes, {count, format->bytes})}), to_shape(extents)),
      to_dtype(call.integer("output_dtype", 1)));
}

const Family family{{"DequantizePacked", dequantize_packed}};

}  // namespace

}  // namespace turnout::onnx
