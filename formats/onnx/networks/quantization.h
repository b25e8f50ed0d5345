#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// A number is (code - zero) * scale. The two have one element, or one for each place of `axis`,
/// or the rank of the codes and one for each `block` places of `axis`.
struct Quantization {
  Tensor scale;
  std::optional<Tensor> zero;
  int64_t axis = 0;
  int64_t block = 0;
};

struct Quantized {
  Tensor codes, scale, zero;
};

/// Whether it is a constant with this number throughout.
bool is_everywhere(const Tensor& parameter, double value);

Tensor dequantized(const Tensor& codes, ElementType type, const Quantization& quantization,
                   DType result);
/// The nearest integer to the f32 or f64 `steps`, plus `zero`, held within `type`.
Tensor nearest_code(const Tensor& steps, const std::optional<Tensor>& zero, ElementType type);
/// As u8, with the one scale that covers all elements and 0.
Quantized quantized_to_fit(const Tensor& x);

}  // namespace turnout::onnx
