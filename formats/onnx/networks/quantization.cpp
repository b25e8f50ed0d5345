// Between numbers and their linearly quantized codes.
#include "formats/onnx/networks/quantization.h"

#include <cstring>

#include "formats/onnx/networks/block_weights.h"
#include "formats/onnx/networks/casts.h"

namespace turnout::onnx {
namespace {

/// The scale or the zero point, checked against the shape of the codes.
Tensor checked_parameter(const Tensor& parameter, Shape shape, const Quantization& quantization) {
  constexpr std::string_view what = "the scale or zero point";
  if (is_certain(parameter.size() == 1)) return reshape(parameter, {});
  const int64_t axis = normalize_axis(quantization.axis, std::ssize(shape));
  if (quantization.block == 0) return with_shape(parameter, {shape[axis]}, what);
  shape[axis] = ceil_divide(shape[axis], quantization.block);
  return with_shape(parameter, shape, what);
}

/// The same, ready to broadcast with the codes.
Tensor spread(Tensor parameter, const Shape& shape, const Quantization& quantization) {
  parameter = checked_parameter(parameter, shape, quantization);
  if (parameter.ndim() == 0) return parameter;
  const int64_t axis = normalize_axis(quantization.axis, std::ssize(shape));
  if (quantization.block == 0) return along_axis(parameter, axis, std::ssize(shape));
  return narrow(repeat(parameter, Integer(quantization.block), axis), axis, 0, shape[axis]);
}

std::vector<float> floats_of(const Array& array) {
  std::vector<float> floats(array.size());
  for (int64_t i = 0; i < array.size(); ++i) floats[i] = static_cast<float>(array.real(i));
  return floats;
}

/// For codes of one byte. The constant folder would take seconds for a model's weights.
Array dequantized_array(const Array& codes, ElementType type, const Array& scale,
                        const std::optional<Array>& zero, const Quantization& quantization,
                        DType dtype) {
  const std::vector<float> values = floats_of(values_of_codes(type));
  const std::vector<float> scales = floats_of(scale);
  const std::vector<float> zeros = zero ? floats_of(*zero) : std::vector<float>(scales.size());
  const Extents& extents = codes.extents();
  int64_t length = 1;
  int64_t inner = codes.size();
  if (scales.size() > 1) {
    const int64_t axis = normalize_axis(quantization.axis, std::ssize(extents));
    length = extents[axis];
    inner = element_count(Extents(extents.begin() + axis + 1, extents.end()));
  }
  const int64_t block = scales.size() > 1 ? quantization.block : 0;
  const int64_t blocks = block > 0 ? ceil_divide(length, block).value() : 0;

  Array result(dtype, extents);
  const std::byte* const source = codes.bytes().data();
  std::byte* const destination = result.bytes().data();
  const int64_t count = codes.size();
  for (int64_t outer = 0, next = 0; next < count; ++outer) {
    for (int64_t place = 0; place < length; ++place) {
      const int64_t first = block > 0 ? ((outer * blocks) + (place / block)) * inner : place;
      for (int64_t i = 0; i < inner; ++i, ++next) {
        const int64_t own = block > 0 ? first + i : first;
        const float number = (values[static_cast<int>(source[next])] - zeros[own]) * scales[own];
        if (dtype == DType::f32) {
          std::memcpy(destination + (next * sizeof number), &number, sizeof number);
        } else {
          result.set_real(next, number);
        }
      }
    }
  }
  return result;
}

Tensor decoded_input(Call& call, std::size_t index) {
  return decoded(call.tensor(index), call.element_type(index));
}

Quantization read_quantization(Call& call) {
  Quantization quantization{decoded_input(call, 1), std::nullopt, call.integer("axis", 1),
                            call.integer("block_size", 0)};
  expect(quantization.block >= 0, "block_size is {}, expected 0 or more", quantization.block);
  if (call.has_input(2)) quantization.zero = decoded_input(call, 2);
  return quantization;
}

/// The type that an attribute names, where 0 stands for none.
ElementType type_attribute(Call& call, std::string_view name, ElementType fallback) {
  const int64_t number = call.integer(name, 0);
  return number == 0 ? fallback : to_element_type(number);
}

Tensor dequantize_linear(Call& call) {
  const Quantization quantization = read_quantization(call);
  const DType result = type_attribute(call, "output_dtype", {quantization.scale.dtype()}).dtype;
  expect(is_float(result), "the result must be of a floating-point type, found {}", result);
  if (const auto blocks =
          dequantized_blocks(call.tensor(0), call.element_type(0), quantization, result))
    return *blocks;
  return dequantized(call.tensor(0), call.element_type(0), quantization, result);
}

Tensor quantize_linear(Call& call) {
  const Tensor x = call.tensor(0);
  const Quantization quantization = read_quantization(call);
  const ElementType implied = call.has_input(2) ? call.element_type(2) : ElementType{DType::u8};
  const ElementType type = type_attribute(call, "output_dtype", implied);
  expect(!call.has_input(2) || type == implied, "output_dtype is not the zero point's type");
  expect(is_integer(type.dtype) ? type.narrow != Narrow::float8e8m0 : is_float8(type.dtype),
         "it cannot quantize to this type");
  call.set_narrow(type.narrow);

  DType precision = type_attribute(call, "precision", {quantization.scale.dtype()}).dtype;
  if (!is_float(precision)) precision = DType::f32;
  const auto rounded = [&](const Tensor& term) { return widen(astype(term, precision)); };
  Tensor steps = rounded(rounded(x) / spread(rounded(quantization.scale), x.shape(), quantization));
  std::optional<Tensor> zero = quantization.zero;
  if (zero) zero = astype(spread(*zero, x.shape(), quantization), steps.dtype());
  const bool saturate = call.flag("saturate", true);
  if (!is_small_float(type)) return nearest_code(steps, zero, type);
  if (zero) steps = where(equal(*zero, 0), steps, steps + *zero);  // -0 keeps its sign
  return encoded_float(steps, type, saturate);
}

Tensor dynamic_quantize_linear(Call& call) {
  const auto [codes, scale, zero] = quantized_to_fit(call.tensor(0));
  call.set_output(1, scale);
  call.set_output(2, zero);
  return codes;
}

const Family family{
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear},
    {"com.microsoft.DequantizeLinear", dequantize_linear},
    {"com.microsoft.QuantizeLinear", quantize_linear},
};

}  // namespace

bool is_everywhere(const Tensor& parameter, double value) {
  const std::optional<Array> array = lazy::known_array(parameter);
  if (!array || !is_real(array->dtype())) return false;
  for (int64_t i = 0, count = array->size(); i < count; ++i) {
    if (array->real(i) != value) return false;
  }
  return true;
}

Tensor dequantized(const Tensor& codes, ElementType type, const Quantization& quantization,
                   DType result) {
  const Shape shape = codes.shape();
  const Tensor scale = checked_parameter(quantization.scale, shape, quantization);
  std::optional<Tensor> zero = quantization.zero;
  if (zero) zero = checked_parameter(*zero, shape, quantization);

  if (zero && is_everywhere(*zero, 0)) zero.reset();

  // Plain bytes stay in the graph, where a product may take them as they are.
  const bool stays = (type == ElementType{DType::i8} || type == ElementType{DType::u8}) &&
                     quantization.block == 0 && result == DType::f32;
  if (!stays && byte_width(type.dtype) == 1 &&
      (!zero || is_certain(zero->shape() == scale.shape()))) {
    const std::optional<Array> known_codes = lazy::known_array(codes);
    const std::optional<Array> known_scale = lazy::known_array(scale);
    const std::optional<Array> known_zero = zero ? lazy::known_array(*zero) : std::nullopt;
    if (known_codes && known_scale && known_zero.has_value() == zero.has_value()) {
      return Tensor(
          dequantized_array(*known_codes, type, *known_scale, known_zero, quantization, result));
    }
  }
  const DType wide = compute_type(result);
  if (const std::optional<Array> known = zero && stays ? lazy::known_array(*zero) : std::nullopt) {
    const std::vector<float> zeros = floats_of(*known);
    zero = Tensor(Array::of_reals(wide, known->extents(), {zeros.begin(), zeros.end()}));
  }
  Tensor numbers = astype(decoded(codes, type), wide);
  if (zero) numbers = numbers - astype(spread(*zero, shape, quantization), wide);
  return astype(numbers * astype(spread(scale, shape, quantization), wide), result);
}

Tensor nearest_code(const Tensor& steps, const std::optional<Tensor>& zero, ElementType type) {
  const auto [low, high] = integer_range(type);
  Tensor whole = round(steps);
  if (zero) whole = whole + astype(*zero, whole.dtype());
  // A cast saturates by itself.
  if (type != ElementType{type.dtype}) whole = minimum(maximum(whole, low), high);
  const DType dtype = type.dtype;
  return lazy::operation("quantize", {static_cast<int64_t>(dtype)}, {whole},
                         [dtype](GraphBuilder& b, const Values& in) {
                           return b.add(Op::cast, in, op::Cast{op::Rounding::quantized},
                                        {{dtype, b.shape(in[0])}});
                         });
}

Quantized quantized_to_fit(const Tensor& x) {
  const auto extreme = [&](Op op) {
    return promoted_elementwise(op, {reshape(reduce(op, x, axis_range(0, x.ndim()), true), {}), 0});
  };
  const Tensor low = extreme(Op::minimum);
  const Tensor range = extreme(Op::maximum) - low;
  const Tensor scale = where(equal(range, 0), 1, range / 255);
  const Tensor zero = nearest_code(-(low / scale), std::nullopt, {DType::u8});
  return {nearest_code(x / scale, zero, {DType::u8}), scale, zero};
}

}  // namespace turnout::onnx
