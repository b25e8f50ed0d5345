#include "formats/onnx/networks/block_weights.h"

#include <cstring>
#include <numeric>

#include "base/blocks.h"
#include "base/options.h"
#include "formats/onnx/networks/casts.h"

namespace turnout::onnx {
namespace {

constexpr int64_t run = 32;  // elements of the smallest block type

/// A constant matrix, each row of which has a scale and a zero for each `block` codes.
struct Weights {
  int64_t rows, depth, block;
  int bits;
  /// Writes the codes of a row, a byte each.
  std::function<void(int64_t row, uint8_t* codes)> read_row;
  std::function<float(int64_t row, int64_t block)> scale, zero;
};

/// The smallest type that holds them exactly.
DType linear_type(const Weights& w, DType scales, bool is_centred) {
  if (w.bits == 8) return DType::q8_32;
  if (scales == DType::f16 && is_centred && w.bits == 4) return DType::q4_0;
  return w.block % (2 * run) == 0 && w.depth % (2 * run) == 0 ? DType::q4_64 : DType::q4_32;
}

/// Each stored block takes `used` codes of a row, and is filled up with zeros.
Tensor as_blocks(const Weights& w, DType dtype, int64_t used) {
  const DTypeInfo& type = info(dtype);
  const int64_t count = ceil_divide(w.depth, used).value();
  const Array blocks(dtype, {w.rows, count * type.block_elements});
  std::vector<uint8_t> row_codes(count * used);
  std::vector<uint8_t> codes(type.block_elements);
  std::byte* next = blocks.bytes().data();
  Array half(DType::f16, {});
  const auto put = [&](const void* source, std::size_t bytes) {
    std::memcpy(std::exchange(next, next + bytes), source, bytes);
  };
  for (int64_t row = 0; row < w.rows; ++row) {
    w.read_row(row, row_codes.data());
    for (int64_t first = 0; first < w.depth; first += used) {
      const float scale = w.scale(row, first / w.block);
      if (codebook(dtype).empty()) {
        half.set_real(0, dtype == DType::q4_0 ? scale : w.zero(row, first / w.block));
        put(half.bytes().data(), 2);
      }
      if (dtype != DType::q4_0) put(&scale, sizeof scale);
      std::copy_n(&row_codes[first], used, codes.begin());
      if (dtype == DType::q8_32) {
        put(codes.data(), run);
        continue;
      }
      for (int64_t start = 0; start < type.block_elements; start += run) {
        for (int64_t i = start; i < start + (run / 2); ++i)
          *next++ = static_cast<std::byte>(codes[i] | (codes[i + (run / 2)] << 4));
      }
    }
  }
  return Tensor(blocks);
}

/// The last axis of `x` laid out as the rows that `as_blocks` makes, with zeros where it fills up.
Tensor spaced_like_blocks(const Tensor& x, int64_t depth, int64_t used) {
  const int64_t count = ceil_divide(depth, used).value();
  Tensor whole = pad_axis(x, -1, 0, (count * used) - depth);
  if (used >= run) return whole;
  return merge_axes(pad_axis(split_axis(whole, x.ndim() - 1, count), -1, 0, run - used), -2);
}

/// The left operand, whose last size must be `depth`.
Tensor left_operand(Call& call, int64_t depth) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  expect(is_float(x.dtype()), "expected a floating-point input, found {}", x.dtype());
  Shape shape = x.shape();
  shape.back() = depth;
  return with_shape(x, shape, "the input");
}

std::optional<Array> known_bytes(const Tensor& bytes) {
  expect(bytes.dtype() == DType::u8, "expected packed codes of u8, found {}", bytes.dtype());
  return lazy::known_array(bytes);
}

std::function<float(int64_t, int64_t)> element_of(Array matrix) {
  return [matrix = std::move(matrix)](int64_t row, int64_t column) {
    return static_cast<float>(matrix.real((row * matrix.extents()[1]) + column));
  };
}

/// A block holds its zero as an f16. This is what that loses of each zero, times the scale, or
/// nothing if all fit.
std::optional<Array> lost_of_zeros(const Array& zeros, const Array& scales) {
  if (zeros.dtype() != DType::f32 && zeros.dtype() != DType::bf16) return std::nullopt;
  Array lost(DType::f32, zeros.extents());
  Array half(DType::f16, {});
  bool is_exact = true;
  for (int64_t i = 0; i < zeros.size(); ++i) {
    half.set_real(0, zeros.real(i));
    is_exact &= half.real(0) == zeros.real(i);
    lost.set_real(i, (half.real(0) - zeros.real(i)) * scales.real(i));
  }
  return is_exact ? std::nullopt : std::optional(lost);
}

bool all_within(const Array& numbers, double low, double high) {
  for (int64_t i = 0, count = numbers.size(); i < count; ++i) {
    if (const double number = numbers.real(i); !(number >= low && number <= high)) return false;
  }
  return true;
}

/// `x` times the transpose of `weights`. An accuracy level of 4 admits 8 bits for `x`.
Tensor times_blocks(const Tensor& x, const Tensor& weights, int64_t accuracy_level) {
  const op::Matmul attributes{accuracy_level == 4 ? std::optional(fast_ulps) : std::nullopt};
  const Tensor product = lazy::operation(
      "matmul", {accuracy_level},
      {x.ndim() == 1 ? expand_dims(x, 0) : x, matrix_transpose(weights)},
      [=](GraphBuilder& b, const Values& in) { return b.add(Op::matmul, in, attributes); });
  return x.ndim() == 1 ? picked(product, 0, 0) : product;
}

Tensor matmul_of_few_bits(Call& call) {
  const int bits = read_bits(call);
  if (call.flag("weight_prepacked"))
    fail(ErrorCode::unsupported, "prepacked weights are not supported");
  const int64_t level = call.integer("accuracy_level", 0);
  expect(level >= 0 && level <= 4, "accuracy_level is {}, expected 0 to 4", level);
  const int64_t depth = call.positive_integer("K");
  const int64_t columns = call.positive_integer("N");
  const int64_t block = call.positive_integer("block_size");
  expect(block % 8 == 0, "block_size is {}, expected a multiple of 8", block);
  const Size blocks = ceil_divide(depth, block);
  const auto table = [&](std::size_t index, const Size& width) {
    return reshape(call.tensor(index), {columns, width});
  };
  const Tensor x = left_operand(call, depth);
  const Tensor bytes = table(1, blocks * (block / 8 * bits));
  const Tensor scales = table(2, blocks);
  const int middle = 1 << (bits - 1);
  Tensor zeros = full(scales.shape(), middle, DType::u8);
  if (call.has_input(3)) {
    zeros = is_float(call.tensor(3).dtype())
                ? table(3, blocks)
                : narrow(codes_of(table(3, ceil_divide(blocks * bits, 8)), bits), 1, 0, blocks);
  }
  const auto with_bias = [&](const Tensor& y) {
    const std::optional<Tensor> bias = call.optional(5);
    return bias ? y + with_shape(*bias, {columns}, "the bias") : y;
  };

  const std::optional<Array> packed = known_bytes(bytes);
  const std::optional<Array> known_scales = lazy::known_array(scales);
  const std::optional<Array> known_zeros = lazy::known_array(zeros);
  constexpr double largest_half = 65504;
  if (!packed || !known_scales || !known_zeros || x.dtype() == DType::f64 ||
      !all_within(*known_zeros, -largest_half, largest_half)) {
    const Tensor codes = narrow(codes_of(bytes, bits), 1, 0, depth);
    const Tensor weights = dequantized(codes, {DType::u8}, {scales, zeros, 1, block}, x.dtype());
    return with_bias(matmul(x, matrix_transpose(weights)));
  }
  const auto read_row = [&](int64_t row, uint8_t* codes) {
    const std::byte* const line = packed->bytes().data() + (row * packed->extents()[1]);
    for (int64_t i = 0, bit = 0; i < depth; ++i, bit += bits)
      codes[i] = static_cast<uint8_t>(line[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
  };
  const Weights w{
      columns, depth, block, bits, read_row, element_of(*known_scales), element_of(*known_zeros)};
  const DType dtype = linear_type(w, scales.dtype(), all_within(*known_zeros, middle, middle));
  const int64_t used = std::gcd(block, info(dtype).block_elements);
  const Tensor y =
      times_blocks(spaced_like_blocks(x, depth, used), as_blocks(w, dtype, used), level);
  const std::optional<Array> lost = lost_of_zeros(*known_zeros, *known_scales);
  if (!lost) return with_bias(y);
  const Tensor whole = widen(pad_axis(x, -1, 0, (blocks * block) - depth));
  const Tensor sums = reduce(Op::add, split_axis(whole, x.ndim() - 1, blocks), {-1});
  return with_bias(astype(widen(y) + matmul(sums, matrix_transpose(Tensor(*lost))), x.dtype()));
}

/// The codes of bitsandbytes. Its blocks run on from row to row, and a byte's first code is in its
/// high half.
Tensor matmul_of_codebook(Call& call) {
  const int64_t depth = call.positive_integer("K");
  const int64_t columns = call.positive_integer("N");
  const int64_t block = call.positive_integer("block_size");
  const int64_t kind = call.integer("quant_type");
  expect(kind == 0 || kind == 1, "quant_type is {}, expected 0 for FP4 or 1 for NF4", kind);
  const DType dtype = kind == 0 ? DType::fp4_32 : DType::nf4_32;
  call.ignore("training_mode");
  const bool is_transposed = call.flag("transB", true);
  const Tensor x = left_operand(call, is_transposed ? depth : columns);
  const Size count = Size(columns) * depth;
  const Tensor bytes = reshape(call.tensor(1), {ceil_divide(count, 2)});
  const Tensor scales = reshape(call.tensor(2), {ceil_divide(count, block)});

  const std::optional<Array> packed = known_bytes(bytes);
  const std::optional<Array> known_scales = lazy::known_array(scales);
  const int64_t used = std::gcd(std::gcd(depth, block), run);
  if (!packed || !known_scales || !is_transposed || used < run / 2 || x.dtype() == DType::f64) {
    const std::span<const float> values = codebook(dtype);
    const Tensor table(
        Array::of_reals(DType::f32, {std::ssize(values)}, {values.begin(), values.end()}));
    const Tensor codes = narrow(codes_of((bytes << 4) | (bytes >> 4), 4), 0, 0, count);
    const Tensor numbers = take(table, astype(codes, DType::i32)) *
                           narrow(repeat(widen(scales), Integer(block), 0), 0, 0, count);
    const Tensor weights = astype(reshape(numbers, {columns, depth}), x.dtype());
    return matmul(x, is_transposed ? matrix_transpose(weights) : weights);
  }
  const auto read_row = [&](int64_t row, uint8_t* codes) {
    const std::byte* const line = packed->bytes().data() + (row * depth / 2);
    for (int64_t i = 0; i < depth; ++i)
      codes[i] = static_cast<uint8_t>(line[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15;
  };
  const auto scale = [&](int64_t row, int64_t part) {
    return static_cast<float>(known_scales->real(((row * depth) + (part * used)) / block));
  };
  return times_blocks(spaced_like_blocks(x, depth, used),
                      as_blocks({columns, depth, used, 4, read_row, scale}, dtype, used), 0);
}

std::optional<Value> blocks_behind(GraphBuilder& b, Value x) {
  const Node node = b.graph().node(x);
  if (is_quantized(node.type().dtype)) return x;
  if (node.op != Op::permute && node.op != Op::cast) return std::nullopt;
  // Only the casts of DequantizeLinear itself are left out.
  if (node.op == Op::cast && !is_quantized(b.dtype(node.inputs[0])) &&
      b.graph().node(node.inputs[0]).name != node.name)
    return std::nullopt;
  const std::optional<Value> blocks = blocks_behind(b, node.inputs[0]);
  return blocks && node.op == Op::permute ? b.permute(*blocks, node.axes()) : blocks;
}

const Family family{
    {"com.microsoft.MatMulBnb4", matmul_of_codebook},
    {"com.microsoft.MatMulNBits", matmul_of_few_bits},
};

}  // namespace

std::optional<Tensor> dequantized_blocks(const Tensor& codes, ElementType type,
                                         const Quantization& quantization, DType result) {
  const int64_t block = quantization.block;
  if (block == 0 || block % run != 0 || codes.ndim() != 2 || compute_type(result) != DType::f32 ||
      !is_integer(type.dtype) || byte_width(type.dtype) != 1 || is_small_float(type))
    return std::nullopt;
  const int64_t axis = normalize_axis(quantization.axis, 2);
  const std::optional<Array> known = lazy::known_array(codes);
  const std::optional<Array> scales = lazy::known_array(quantization.scale);
  const std::optional<Array> zeros =
      quantization.zero ? lazy::known_array(*quantization.zero) : std::nullopt;
  if (!known || !scales || zeros.has_value() != quantization.zero.has_value()) return std::nullopt;
  const int64_t depth = known->extents()[axis];
  const int64_t rows = known->extents()[1 - axis];
  Extents of_blocks = known->extents();
  of_blocks[axis] = ceil_divide(depth, block).value();
  const auto [low, high] = integer_range(type);
  if (known->size() == 0 || depth % run != 0 || scales->extents() != of_blocks ||
      (zeros && (zeros->extents() != of_blocks || !all_within(*zeros, low, high))))
    return std::nullopt;

  // Codes and zeros count from the least value of their type.
  const Array values = values_of_codes(type);
  std::array<uint8_t, 256> steps{};
  for (int i = 0; i < 256; ++i)
    steps.at(i) = static_cast<uint8_t>(std::clamp(values.real(i), low, high) - low);
  const auto position = [&](const Array& matrix, int64_t row, int64_t along) {
    const int64_t width = matrix.extents()[1];
    return axis == 1 ? (row * width) + along : (along * width) + row;
  };
  const auto read_row = [&](int64_t row, uint8_t* own) {
    const std::byte* const first = known->bytes().data() + position(*known, row, 0);
    const int64_t stride = position(*known, 0, 1);
    for (int64_t i = 0; i < depth; ++i) own[i] = steps.at(static_cast<int>(first[i * stride]));
  };
  const auto scale = [&](int64_t row, int64_t part) {
    return static_cast<float>(scales->real(position(*scales, row, part)));
  };
  const auto zero = [&, least = low](int64_t row, int64_t part) {
    return static_cast<float>((zeros ? zeros->real(position(*zeros, row, part)) : 0) - least);
  };
  const Weights w{rows, depth, block, high - low < 16 ? 4 : 8, read_row, scale, zero};
  const DType dtype =
      linear_type(w, scales->dtype(), zeros ? all_within(*zeros, low + 8, low + 8) : low == -8);
  const Tensor blocks = as_blocks(w, dtype, info(dtype).block_elements);
  return astype(axis == 1 ? blocks : matrix_transpose(blocks), result);
}

Tensor stored_weights(const Tensor& weights) {
  const std::optional<Value> blocks =
      blocks_behind(lazy::Building::innermost()->builder(), lazy::graph_value(weights));
  return blocks ? lazy::tensor_of(*blocks) : weights;
}

Tensor codes_of(const Tensor& bytes, int bits) {
  expect(bytes.dtype() == DType::u8, "expected packed codes of u8, found {}", bytes.dtype());
  const int in_byte = 8 / bits;
  const int mask = (1 << bits) - 1;
  if (in_byte == 1) return bytes;
  const std::optional<Array> array = lazy::known_array(bytes);
  if (!array) {
    const Tensor shifts = astype(count_to(in_byte), DType::u8) * bits;
    return merge_axes((append_axes(bytes) >> shifts) & mask, -2);
  }
  Extents extents = array->extents();
  extents.back() *= in_byte;
  const Array codes(DType::u8, extents);
  std::byte* next = codes.bytes().data();
  for (const std::byte byte : std::span(array->bytes().data(), array->bytes().size())) {
    for (int shift = 0; shift < 8; shift += bits)
      *next++ = (byte >> shift) & static_cast<std::byte>(mask);
  }
  return Tensor(codes);
}

int read_bits(Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::unsupported, "bits is {}, expected 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

}  // namespace turnout::onnx
