#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> gguf_block_operators();
std::span<const Operator> integer_product_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> microsoft_attention_operators();
std::span<const Operator> microsoft_quantized_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> training_operators();

Families network_families() {
  return {
      activation_operators(),
      attention_operators(),
      cast_operators(),
      gguf_block_operators(),
      integer_product_operators(),
      layer_operators(),
      linear_attention_operators(),
      microsoft_attention_operators(),
      microsoft_quantized_operators(),
      normalization_operators(),
      packing_operators(),
      quantization_operators(),
      recurrent_operators(),
      training_operators(),
  };
}

}  // namespace turnout::onnx
