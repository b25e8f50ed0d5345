// Small codes that share bytes or words, the first in the lowest bits.
#include <array>
#include <bit>
#include <limits>

#include "formats/onnx/networks/quantization.h"

namespace turnout::onnx {
namespace {

/// So many digits of a radix make one number.
struct Digits {
  int64_t radix, count;

  /// The value of each place, as i64.
  Term places(GraphBuilder& builder) const {
    Extents powers = {1};
    while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
    return {builder, builder.constant(Array::of_integers(DType::i64, {count}, powers))};
  }
  /// Along the last axis, which is filled up with zeros.
  Term join(const Term& digits) const {
    if (count == 1) return digits;
    Shape shape = digits.shape();
    shape.back() = ceil_divide(shape.back(), count);
    const Term filled = digits.pad(-1, 0, (shape.back() * count) - digits.extent(-1));
    shape.emplace_back(count);
    return (filled.reshape(shape) * places(digits.builder())).reduce_away(Op::add, {-1});
  }
  /// The first `wanted` digits of the numbers along the last axis.
  Term split(const Term& numbers, const Size& wanted) const {
    const Term shifted = numbers.unsqueeze(-1) / places(numbers.builder());
    return shifted.map(Op::remainder, numbers.like(radix)).merge_axes(-2).slice(-1, 0, wanted);
  }
};

/// A group of codes, and the bits that it takes.
std::pair<Digits, Digits> read_grouping(Call& call) {
  if (call.has("bits")) {
    expect(!call.has("radix") && !call.has("group_size"), "it has both bits and a radix");
    const int64_t bits = call.integer("bits");
    expect(bits >= 1 && bits <= 8, "bits is {}, expected 1 to 8", bits);
    return {{int64_t{1} << bits, 1}, {2, bits}};
  }
  const Digits group{call.integer("radix"), positive_integer(call, "group_size")};
  expect(group.radix >= 2 && group.radix <= 256, "radix is {}, expected 2 to 256", group.radix);
  int64_t values = 1;
  for (int64_t i = 0; i < group.count; ++i) {
    expect(values <= std::numeric_limits<int64_t>::max() / group.radix,
           "a group of {} digits of radix {} does not fit 63 bits", group.count, group.radix);
    values *= group.radix;
  }
  return {group, {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1)))}};
}

Digits bits_of_word(DType dtype) {
  expect(dtype == DType::u8 || dtype == DType::u32, "expected words of u8 or u32, found {}", dtype);
  return {2, int64_t{8} * byte_width(dtype)};
}

Value pack(GraphBuilder& builder, Call& call) {
  const auto [group, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const DType word = to_dtype(call.integer("output_type", 2));
  const Term numbers =
      group.join(input_term(builder, call, 0).move_axis(axis, -1).cast(DType::i64));
  const Term stream = bits.split(numbers, numbers.extent(-1) * bits.count);
  return bits_of_word(word).join(stream).cast(word).move_axis(-1, axis);
}

Value unpack(GraphBuilder& builder, Call& call) {
  const auto [group, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const Term words = input_term(builder, call, 0).move_axis(axis, -1);
  const Digits word = bits_of_word(words.dtype());
  const Shape counts = call.shape(1);
  expect(counts.size() == 1, "count needs one element, found {}", counts.size());
  const Size length = ceil_divide(counts[0], group.count) * bits.count;
  call.require(words.extent(-1) - ceil_divide(length, word.count), "{} words do not hold {} codes",
               {words.extent(-1), counts[0]});
  const Term numbers = bits.join(word.split(words.cast(DType::i64), length));
  return group.split(numbers, counts[0]).cast(DType::u8).move_axis(-1, axis);
}

/// The bytes of the last axis as codes of 2, 4 or 8 bits. Constants give a constant.
Term codes_of(const Term& bytes, int bits) {
  expect(bytes.dtype() == DType::u8, "expected packed codes of u8, found {}", bytes.dtype());
  const int in_byte = 8 / bits;
  const int mask = (1 << bits) - 1;
  if (in_byte == 1) return bytes;
  const std::optional<Array> array = bytes.constant();
  if (!array) {
    const Term shifts = Term::iota(bytes.builder(), in_byte).cast(DType::u8) * bits;
    return ((bytes.extended() >> shifts) & mask).merge_axes(-2);
  }
  Extents extents = array->extents();
  extents.back() *= in_byte;
  const Array codes(DType::u8, extents);
  std::byte* next = codes.bytes().data();
  for (const std::byte byte : std::span(array->bytes().data(), array->bytes().size())) {
    for (int shift = 0; shift < 8; shift += bits)
      *next++ = (byte >> shift) & static_cast<std::byte>(mask);
  }
  return bytes.like(bytes.builder().constant(codes));
}

int read_bits(Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::unsupported, "bits is {}, expected 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

Value matmul_of_few_bits(GraphBuilder& builder, Call& call) {
  const int bits = read_bits(call);
  if (call.flag("weight_prepacked"))
    fail(ErrorCode::unsupported, "prepacked weights are not supported");
  call.ignore("accuracy_level");  // allows less precision, but does not ask for it
  const int64_t depth = positive_integer(call, "K");
  const int64_t columns = positive_integer(call, "N");
  const int64_t block = positive_integer(call, "block_size");
  expect(block % 8 == 0, "block_size is {}, expected a multiple of 8", block);
  const Size blocks = ceil_divide(depth, block);
  const auto table = [&](std::size_t index, const Size& width) {
    return input_term(builder, call, index).reshape({columns, width});
  };
  const Term x = input_term(builder, call, 0);
  const Term scales = table(2, blocks);
  Term zeros = x.like(builder.full({DType::u8, scales.shape()}, 1 << (bits - 1)));
  if (call.has_input(3)) {
    zeros = is_float(builder.dtype(call.input(3)))
                ? table(3, blocks)
                : codes_of(table(3, ceil_divide(blocks * bits, 8)), bits).slice(1, 0, blocks);
  }
  const Term codes = codes_of(table(1, blocks * (block / 8 * bits)), bits).slice(1, 0, depth);
  const Term weights = dequantized(codes, {DType::u8}, {scales, zeros, 1, block}, x.dtype());
  const Term y = x.matmul(weights.transposed());
  const std::optional<Term> bias = optional_term(builder, call, 5);
  return bias ? y + bias->checked({columns}, "the bias") : y;
}

Value gather_block_quantized(GraphBuilder& builder, Call& call) {
  const Term data(builder, call.input_of_rank(0, 1));
  const ElementType type = call.element_type(0);
  const bool is_packed = type == ElementType{DType::u8};
  call.ignore("bits");  // other types say it themselves
  const int bits = is_packed ? read_bits(call) : 8;
  const int64_t axis = normalize_axis(call.integer("gather_axis", 0), data.rank());
  const int64_t blocked = normalize_axis(call.integer("quantize_axis", 1), data.rank());
  const int64_t block = call.has("block_size") ? positive_integer(call, "block_size") : 128;
  const Term indices = input_term(builder, call, 1);

  // The table stays quantized, unless the gather would split its blocks or its bytes.
  const bool gathers_first = axis != blocked && (bits == 8 || axis != data.rank() - 1);
  const auto read = [&](std::size_t index) {
    const Term all = input_term(builder, call, index, data.rank());
    return gathers_first ? all.gather({indices.flattened()}, axis) : all;
  };
  Quantization quantization{read(2), std::nullopt, blocked, block};
  const Term& scales = quantization.scale;
  if (call.has_input(3)) {
    expect(call.element_type(3) == type, "the data and the zero points differ in type");
    quantization.zero =
        is_packed ? codes_of(read(3), bits).slice(-1, 0, scales.extent(-1)) : read(3);
  } else if (is_packed) {
    quantization.zero = data.like(1 << (bits - 1));
  }
  const Term y = dequantized(is_packed ? codes_of(read(0), bits) : read(0), type, quantization,
                             scales.dtype());
  if (!gathers_first) return y.gather({indices}, axis);
  Shape shape = y.shape();
  const Shape places = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), places.begin(), places.end());
  return y.reshape(shape);
}

constexpr auto operators = std::to_array<Operator>({
    {"Pack", pack},
    {"Unpack", unpack},
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.MatMulNBits", matmul_of_few_bits},
});

}  // namespace

std::span<const Operator> packing_operators() { return operators; }

}  // namespace turnout::onnx
