// Products of 8-bit integers. The kernels multiply i16 by i8, so the left operand has its zero
// point subtracted beforehand, and that of the weights is made up for afterwards.
#include "formats/onnx/networks/integer_products.h"

#include <algorithm>
#include <array>

#include "formats/onnx/networks/quantization.h"

namespace turnout::onnx {
namespace {

Codes read_codes(GraphBuilder& builder, Call& call, std::size_t values, std::size_t zero) {
  return {input_term(builder, call, values), optional_term(builder, call, zero)};
}

void check_types(const Codes& codes) {
  const DType dtype = codes.values.dtype();
  if (dtype != DType::i8 && dtype != DType::u8)
    fail(ErrorCode::unsupported, "expected i8 or u8, found {}", dtype);
  if (codes.zero)
    expect(codes.zero->dtype() == dtype, "the zero point of {} is {}", dtype, codes.zero->dtype());
}

Term per_column(const Term& parameter) {
  return parameter.count() == 1 ? parameter.reshape({}) : parameter;
}

Term per_row(const Term& parameter) {
  return per_column(parameter.rank() == 1 ? parameter.unsqueeze(1) : parameter);
}

Term centred(const Codes& codes) {
  check_types(codes);
  const Term wide = codes.values.cast(DType::i16);
  if (!codes.zero) return wide;
  return wide - per_row(*codes.zero).cast(DType::i16).broadcast_to(wide.shape());
}

bool is_everywhere(const Term& term, int64_t value) {
  const std::optional<Array> array = term.constant();
  if (!array) return false;
  for (int64_t i = 0, count = array->size(); i < count; ++i) {
    if (array->integer(i) != value) return false;
  }
  return true;
}

/// u8 less 128, as i8.
Term flip_top_bit(const Term& x) {
  const std::optional<Array> array = x.constant();
  if (!array) return x.map(Op::bitwise_xor, 128).cast(DType::i8);
  const Array flipped(DType::i8, array->extents());
  std::ranges::transform(std::span(array->bytes().data(), array->bytes().size()),
                         flipped.bytes().data(),
                         [](std::byte code) { return code ^ std::byte{0x80}; });
  return x.like(x.builder().constant(flipped));
}

/// The values as i8, and their zero point as i32 unless it is known to be 0.
Codes as_signed(const Codes& codes) {
  check_types(codes);
  const int shift = codes.values.dtype() == DType::u8 ? 128 : 0;
  const Term values = shift == 0 ? codes.values : flip_top_bit(codes.values);
  const Term zero = codes.zero ? per_column(*codes.zero) : codes.values.like(0);
  if (is_everywhere(zero, shift)) return {values, std::nullopt};
  return {values, zero.cast(DType::i32) - shift};
}

Term integer_product(const Codes& a, const Codes& b) {
  const Term left = centred(a);
  const auto [right, zero] = as_signed(b);
  const Term sums = left.like(left.builder().integer_matmul(left, right));
  if (!zero) return sums;
  Term row_sums = left.cast(DType::i32).reduce(Op::add, {-1});
  if (right.rank() == 1) row_sums = row_sums.squeeze(-1);
  return sums - (row_sums * *zero).broadcast_to(sums.shape());
}

/// With its channels last.
Term integer_convolution(Call& call, const Codes& x, const Codes& w) {
  GraphBuilder& builder = x.values.builder();
  expect(!x.zero || x.zero->count() == 1, "the input's zero point must be a scalar");
  const Term left = centred(x);
  const auto with_weights = [&](const Term& input, const Term& weights) {
    return left.like(convolve(builder, call, input, weights));
  };
  const auto [right, zero] = as_signed(w);
  Shape shape = right.shape();
  expect(shape.size() >= 3, "the weights need rank 3 or more, found {}", to_string(shape));

  // A depthwise convolution has no matrix to tile, and sums this short are exact in f32.
  constexpr int64_t most_exact_terms = 256;
  if (shape[1] == 1 &&
      provably_at_most(element_count(std::span(shape).subspan(1)), most_exact_terms)) {
    Term weights = right.cast(DType::i32);
    if (zero) weights = weights - left.like(along_axis(builder, *zero, 0, right.rank()));
    return with_weights(left.cast(DType::f32), weights.cast(DType::f32)).cast(DType::i32);
  }

  const Term sums = with_weights(left, right);
  if (!zero) return sums;
  const int64_t groups = call.integer("group", 1);
  shape[0] = groups;
  const Term window_sums = with_weights(left, right.like(1).broadcast_to(shape));
  const Term of_outputs =
      groups == 1 ? window_sums : window_sums.repeat(-1, floor_divide(right.extent(0), groups));
  return sums - (of_outputs * *zero).broadcast_to(sums.shape());
}

Value matmul_integer(GraphBuilder& builder, Call& call) {
  return integer_product(read_codes(builder, call, 0, 2), read_codes(builder, call, 1, 3));
}

Value conv_integer(GraphBuilder& builder, Call& call) {
  return integer_convolution(call, read_codes(builder, call, 0, 2), read_codes(builder, call, 1, 3))
      .move_axis(-1, 1);
}

/// The last step of QLinearMatMul and QLinearConv, whose inputs have the same order.
Term requantized(const Term& sums, Call& call) {
  const auto input = [&](std::size_t index) { return sums.like(call.input(index)).widened(); };
  const Term factor = per_row(input(1)) * per_column(input(4)) / per_row(input(6));
  return nearest_code(sums.cast(factor.dtype()) * factor.broadcast_to(sums.shape()),
                      per_row(input(7)), {input(7).dtype()});
}

Value quantized_matmul(GraphBuilder& builder, Call& call) {
  return requantized(
      integer_product(read_codes(builder, call, 0, 2), read_codes(builder, call, 3, 5)), call);
}

Value quantized_conv(GraphBuilder& builder, Call& call) {
  Term sums =
      integer_convolution(call, read_codes(builder, call, 0, 2), read_codes(builder, call, 3, 5));
  if (const auto bias = optional_term(builder, call, 8))
    sums = sums + bias->checked({sums.extent(-1)}, "the bias");
  return requantized(sums, call).move_axis(-1, 1);
}

/// Without a scale for the result, it is f32.
Value quantized_gemm(GraphBuilder& builder, Call& call) {
  const auto operand = [&](std::size_t index, std::string_view transposed) -> Codes {
    const Term matrix = input_term(builder, call, index, 2);
    return {call.flag(transposed) ? matrix.transposed() : matrix,
            optional_term(builder, call, index + 2)};
  };
  const Codes a = operand(0, "transA");
  Term sums = integer_product(a, operand(3, "transB"));
  if (const auto bias = optional_term(builder, call, 6))
    sums = sums + bias->broadcast_to(sums.shape());
  Term factor = input_term(builder, call, 1).reshape({}) *
                per_column(input_term(builder, call, 4)) * call.real("alpha", 1.0F);
  const bool is_quantized = call.has_input(7);
  if (is_quantized) factor = factor / input_term(builder, call, 7).reshape({});
  const Term y = sums.cast(factor.dtype()) * factor.broadcast_to(sums.shape());
  if (!is_quantized) return y;
  const Term zero = input_term(builder, call, 8).reshape({});
  return nearest_code(y, zero, {zero.dtype()});
}

Term plus_bias(const Term& product, Call& call, std::size_t index) {
  if (!call.has_input(index)) return product;
  return product + product.like(call.input(index)).checked({product.extent(-1)}, "the bias");
}

Value matmul_integer_to_float(GraphBuilder& builder, Call& call) {
  return plus_bias(scaled_product(read_codes(builder, call, 0, 4), input_term(builder, call, 2),
                                  read_codes(builder, call, 1, 5), input_term(builder, call, 3)),
                   call, 6);
}

Value dynamic_quantize_matmul(GraphBuilder& builder, Call& call) {
  const Quantized a = quantized_to_fit(input_term(builder, call, 0));
  return plus_bias(scaled_product({a.codes, a.zero}, a.scale, read_codes(builder, call, 1, 3),
                                  input_term(builder, call, 2)),
                   call, 4);
}

constexpr auto operators = std::to_array<Operator>({
    {"ConvInteger", conv_integer},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", quantized_conv},
    {"QLinearMatMul", quantized_matmul},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", quantized_gemm},
});

}  // namespace

Term scaled_product(const Codes& a, const Term& a_scale, const Codes& b, const Term& b_scale) {
  const Term sums = integer_product(a, b);
  const Term factor = per_row(a_scale).widened() * per_column(b_scale).widened();
  return (sums.cast(factor.dtype()) * factor.broadcast_to(sums.shape())).cast(a_scale.dtype());
}

std::span<const Operator> integer_product_operators() { return operators; }

}  // namespace turnout::onnx
