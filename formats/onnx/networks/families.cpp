#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> activation_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> integer_product_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> training_operators();

Families network_families() {
  return {
      activation_operators(), cast_operators(),          integer_product_operators(),
      layer_operators(),      normalization_operators(), quantization_operators(),
      recurrent_operators(),  training_operators(),
  };
}

}  // namespace turnout::onnx
