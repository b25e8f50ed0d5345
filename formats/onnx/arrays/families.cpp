#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> arithmetic_operators();
std::span<const Operator> cumulative_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> random_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> source_operators();
std::span<const Operator> spreading_operators();
std::span<const Operator> window_operators();

Families array_families() {
  return {
      arithmetic_operators(), cumulative_operators(), indexing_operators(), pooling_operators(),
      random_operators(),     reduction_operators(),  resize_operators(),   scatter_operators(),
      selection_operators(),  shape_operators(),      source_operators(),   spreading_operators(),
      window_operators(),
  };
}

}  // namespace turnout::onnx
