#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// A number is (code - zero) * scale. The two have one element, or one for each place of `axis`,
/// or the rank of the codes and one for each `block` places of `axis`.
struct Quantization {
  Term scale;
  std::optional<Term> zero;
  int64_t axis = 0;
  int64_t block = 0;
};

struct Quantized {
  Term codes, scale, zero;
};

/// Constants give a constant.
Term dequantized(const Term& codes, ElementType type, const Quantization& quantization,
                 DType result);
/// The nearest integer to the f32 or f64 `steps`, plus `zero`, held within `type`.
Term nearest_code(const Term& steps, const std::optional<Term>& zero, ElementType type);
/// As u8, with the one scale that covers all elements and 0.
Quantized quantized_to_fit(const Term& x);

}  // namespace turnout::onnx
