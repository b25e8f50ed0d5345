// Small codes that share bytes or words, the first in the lowest bits.
#include <bit>
#include <limits>

#include "formats/onnx/networks/block_weights.h"

namespace turnout::onnx {
namespace {

/// So many digits of a radix make one number.
struct Digits {
  int64_t radix, count;

  /// The value of each place, as i64.
  Tensor places() const {
    Extents powers = {1};
    while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
    return Tensor(Array::of_integers(DType::i64, {count}, powers));
  }
  /// Along the last axis, which is filled up with zeros.
  Tensor join(const Tensor& digits) const {
    if (count == 1) return digits;
    Shape shape = digits.shape();
    shape.back() = ceil_divide(shape.back(), count);
    const Tensor filled = pad_axis(digits, -1, 0, (shape.back() * count) - digits.extent(-1));
    shape.emplace_back(count);
    return reduce(Op::add, reshape(filled, shape) * places(), {-1});
  }
  /// The first `wanted` digits of the numbers along the last axis.
  Tensor split(const Tensor& numbers, const Size& wanted) const {
    const Tensor shifted = quotient(expand_dims(numbers, -1), places());
    return narrow(merge_axes(fmod(shifted, astype(radix, numbers.dtype())), -2), -1, 0, wanted);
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
  const Digits group{call.integer("radix"), call.positive_integer("group_size")};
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

Tensor pack(Call& call) {
  const auto [group, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const DType word = to_dtype(call.integer("output_type", 2));
  const Tensor numbers = group.join(astype(moveaxis(call.tensor(0), axis, -1), DType::i64));
  const Tensor stream = bits.split(numbers, numbers.extent(-1) * bits.count);
  return moveaxis(astype(bits_of_word(word).join(stream), word), -1, axis);
}

Tensor unpack(Call& call) {
  const auto [group, bits] = read_grouping(call);
  const int64_t axis = call.integer("axis", -1);
  const Tensor words = moveaxis(call.tensor(0), axis, -1);
  const Digits word = bits_of_word(words.dtype());
  const Shape counts = call.shape(1);
  expect(counts.size() == 1, "count needs one element, found {}", counts.size());
  const Size length = ceil_divide(counts[0], group.count) * bits.count;
  call.require(words.extent(-1) - ceil_divide(length, word.count), "{} words do not hold {} codes",
               {words.extent(-1), counts[0]});
  const Tensor numbers = bits.join(word.split(astype(words, DType::i64), length));
  return moveaxis(astype(group.split(numbers, counts[0]), DType::u8), -1, axis);
}

Tensor gather_block_quantized(Call& call) {
  const Tensor data = call.tensor_of_least_rank(0, 1);
  const ElementType type = call.element_type(0);
  const bool is_packed = type == ElementType{DType::u8};
  call.ignore("bits");  // other types say it themselves
  const int bits = is_packed ? read_bits(call) : 8;
  const int64_t axis = normalize_axis(call.integer("gather_axis", 0), data.ndim());
  const int64_t blocked = normalize_axis(call.integer("quantize_axis", 1), data.ndim());
  const int64_t block = call.has("block_size") ? call.positive_integer("block_size") : 128;
  const Tensor indices = call.tensor(1);

  // The table stays quantized, unless the gather would split its blocks or its bytes.
  const bool gathers_first = axis != blocked && (bits == 8 || axis != data.ndim() - 1);
  const auto read = [&](std::size_t index) {
    const Tensor all = call.tensor(index, data.ndim());
    return gathers_first ? take(all, flatten(indices), axis) : all;
  };
  Quantization quantization{read(2), std::nullopt, blocked, block};
  const Tensor& scales = quantization.scale;
  if (call.has_input(3)) {
    expect(call.element_type(3) == type, "the data and the zero points differ in type");
    quantization.zero =
        is_packed ? narrow(codes_of(read(3), bits), -1, 0, scales.extent(-1)) : read(3);
  } else if (is_packed) {
    quantization.zero = astype(1 << (bits - 1), data.dtype());
  }
  const Tensor y = dequantized(is_packed ? codes_of(read(0), bits) : read(0), type, quantization,
                               scales.dtype());
  if (!gathers_first) return take(y, indices, axis);
  Shape shape = y.shape();
  const Shape places = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), places.begin(), places.end());
  return reshape(y, shape);
}

const Family family{
    {"Pack", pack},
    {"Unpack", unpack},
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
};

}  // namespace

}  // namespace turnout::onnx
