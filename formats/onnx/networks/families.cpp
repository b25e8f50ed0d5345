#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> activation_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> layer_operators();

Families network_families() {
  return {
      activation_operators(),
      cast_operators(),
      layer_operators(),
  };
}

}  // namespace turnout::onnx
