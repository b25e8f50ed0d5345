// Products of 8-bit integers. The kernels multiply i16 by i8, so the left operand has its zero
// point subtracted beforehand, and that of the weights is made up for afterwards.
#include "formats/onnx/networks/integer_products.h"

#include <algorithm>

#include "formats/onnx/arrays/windows.h"
#include "formats/onnx/networks/quantization.h"
#include "ops/linalg/contractions.h"

namespace turnout::onnx {
namespace {

Codes read_codes(Call& call, std::size_t values, std::size_t zero) {
  return {call.tensor(values), call.optional(zero)};
}

void check_types(const Codes& codes) {
  const DType dtype = codes.values.dtype();
  if (dtype != DType::i8 && dtype != DType::u8)
    fail(ErrorCode::unsupported, "expected i8 or u8, found {}", dtype);
  if (codes.zero)
    expect(codes.zero->dtype() == dtype, "the zero point of {} is {}", dtype, codes.zero->dtype());
}

Tensor per_column(const Tensor& parameter) {
  return is_certain(parameter.size() == 1) ? reshape(parameter, {}) : parameter;
}

Tensor per_row(const Tensor& parameter) {
  return per_column(parameter.ndim() == 1 ? expand_dims(parameter, 1) : parameter);
}

Tensor centred(const Codes& codes) {
  check_types(codes);
  Tensor wide = astype(codes.values, DType::i16);
  if (!codes.zero) return wide;
  return wide - broadcast_to(astype(per_row(*codes.zero), DType::i16), wide.shape());
}

/// u8 less 128, as i8.
Tensor flip_top_bit(const Tensor& x) {
  const std::optional<Array> array = lazy::known_array(x);
  if (!array) return astype(bitwise_xor(x, 128), DType::i8);
  const Array flipped(DType::i8, array->extents());
  std::ranges::transform(std::span(array->bytes().data(), array->bytes().size()),
                         flipped.bytes().data(),
                         [](std::byte code) { return code ^ std::byte{0x80}; });
  return Tensor(flipped);
}

/// The values as i8, and their zero point as i32 unless it is known to be 0.
Codes as_signed(const Codes& codes) {
  check_types(codes);
  const int shift = codes.values.dtype() == DType::u8 ? 128 : 0;
  const Tensor values = shift == 0 ? codes.values : flip_top_bit(codes.values);
  const Tensor zero = codes.zero ? per_column(*codes.zero) : astype(0, codes.values.dtype());
  if (is_everywhere(zero, shift)) return {values, std::nullopt};
  return {values, astype(zero, DType::i32) - shift};
}

Tensor integer_product(const Codes& a, const Codes& b) {
  const Tensor left = centred(a);
  const auto [right, zero] = as_signed(b);
  Tensor sums = integer_matmul(left, right);
  if (!zero) return sums;
  Tensor row_sums = reduce(Op::add, astype(left, DType::i32), {-1}, true);
  if (right.ndim() == 1) row_sums = squeeze(row_sums, {-1});
  return sums - broadcast_to(row_sums * *zero, sums.shape());
}

/// With its channels last.
Tensor integer_convolution(Call& call, const Codes& x, const Codes& w) {
  expect(!x.zero || is_certain(x.zero->size() == 1), "the input's zero point must be a scalar");
  const Tensor left = centred(x);
  const auto [right, zero] = as_signed(w);
  Shape shape = right.shape();
  expect(shape.size() >= 3, "the weights need rank 3 or more, found {}", to_string(shape));

  Tensor sums = convolve(call, left, right);
  if (!zero) return sums;
  const int64_t groups = call.integer("group", 1);
  shape[0] = groups;
  const Tensor window_sums = convolve(call, left, broadcast_to(astype(1, right.dtype()), shape));
  const Tensor of_outputs =
      groups == 1 ? window_sums
                  : repeat(window_sums, Integer(floor_divide(right.extent(0), groups)), -1);
  return sums - broadcast_to(of_outputs * *zero, sums.shape());
}

Tensor matmul_integer(Call& call) {
  return integer_product(read_codes(call, 0, 2), read_codes(call, 1, 3));
}

Tensor conv_integer(Call& call) {
  return moveaxis(integer_convolution(call, read_codes(call, 0, 2), read_codes(call, 1, 3)), -1, 1);
}

/// The last step of QLinearMatMul and QLinearConv, whose inputs have the same order.
Tensor requantized(const Tensor& sums, Call& call) {
  const auto input = [&](std::size_t index) { return widen(call.tensor(index)); };
  const Tensor factor = per_row(input(1)) * per_column(input(4)) / per_row(input(6));
  return nearest_code(astype(sums, factor.dtype()) * broadcast_to(factor, sums.shape()),
                      per_row(input(7)), {input(7).dtype()});
}

Tensor quantized_matmul(Call& call) {
  return requantized(integer_product(read_codes(call, 0, 2), read_codes(call, 3, 5)), call);
}

/// With its channels last. Those of `x` are on the second axis.
Tensor requantized_convolution(Call& call, const Codes& x) {
  Tensor sums = integer_convolution(call, x, read_codes(call, 3, 5));
  if (const auto bias = call.optional(8))
    sums = sums + with_shape(*bias, {sums.extent(-1)}, "the bias");
  return requantized(sums, call);
}

Tensor quantized_conv(Call& call) {
  return moveaxis(requantized_convolution(call, read_codes(call, 0, 2)), -1, 1);
}

Tensor quantized_conv_of_either_layout(Call& call) {
  if (!call.flag("channels_last")) return quantized_conv(call);
  const Tensor x = moveaxis(call.tensor_of_least_rank(0, 3), -1, 1);
  return requantized_convolution(call, {x, call.optional(2)});
}

/// Without a scale for the result, it is f32.
Tensor quantized_gemm(Call& call) {
  const auto operand = [&](std::size_t index, std::string_view transposed) -> Codes {
    const Tensor matrix = call.tensor(index, 2);
    return {call.flag(transposed) ? matrix_transpose(matrix) : matrix, call.optional(index + 2)};
  };
  const Codes a = operand(0, "transA");
  Tensor sums = integer_product(a, operand(3, "transB"));
  if (const auto bias = call.optional(6)) sums = sums + broadcast_to(*bias, sums.shape());
  Tensor factor =
      reshape(call.tensor(1), {}) * per_column(call.tensor(4)) * call.real("alpha", 1.0F);
  const bool is_quantized = call.has_input(7);
  if (is_quantized) factor = factor / reshape(call.tensor(7), {});
  Tensor y = astype(sums, factor.dtype()) * broadcast_to(factor, sums.shape());
  if (!is_quantized) return y;
  const Tensor zero = reshape(call.tensor(8), {});
  return nearest_code(y, zero, {zero.dtype()});
}

Tensor plus_bias(const Tensor& product, Call& call, std::size_t index) {
  if (!call.has_input(index)) return product;
  return product + with_shape(call.tensor(index), {product.extent(-1)}, "the bias");
}

Tensor matmul_integer_to_float(Call& call) {
  return plus_bias(scaled_product(read_codes(call, 0, 4), call.tensor(2), read_codes(call, 1, 5),
                                  call.tensor(3)),
                   call, 6);
}

Tensor dynamic_quantize_matmul(Call& call) {
  const Quantized a = quantized_to_fit(call.tensor(0));
  return plus_bias(
      scaled_product({a.codes, a.zero}, a.scale, read_codes(call, 1, 3), call.tensor(2)), call, 4);
}

const Family family{
    {"ConvInteger", conv_integer},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", quantized_conv},
    {"QLinearMatMul", quantized_matmul},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", quantized_gemm},
    {"com.microsoft.QLinearConv", quantized_conv_of_either_layout},
};

}  // namespace

Tensor scaled_product(const Codes& a, const Tensor& a_scale, const Codes& b,
                      const Tensor& b_scale) {
  const Tensor sums = integer_product(a, b);
  const Tensor factor = widen(per_row(a_scale)) * widen(per_column(b_scale));
  return astype(astype(sums, factor.dtype()) * broadcast_to(factor, sums.shape()), a_scale.dtype());
}

}  // namespace turnout::onnx
