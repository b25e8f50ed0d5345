#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> arithmetic_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> source_operators();
std::span<const Operator> window_operators();

Families array_families() {
  return {
      arithmetic_operators(), indexing_operators(), reduction_operators(),
      shape_operators(),      source_operators(),   window_operators(),
  };
}

}  // namespace turnout::onnx
