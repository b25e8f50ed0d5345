#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> algebra_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> cumulative_operators();
std::span<const Operator> feature_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> padding_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> random_operators();
std::span<const Operator> rearranging_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> region_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> source_operators();
std::span<const Operator> spreading_operators();
std::span<const Operator> suppression_operators();
std::span<const Operator> warping_operators();
std::span<const Operator> window_operators();

Families array_families() {
  return {
      algebra_operators(),     arithmetic_operators(), cumulative_operators(),  feature_operators(),
      indexing_operators(),    padding_operators(),    pooling_operators(),     random_operators(),
      rearranging_operators(), reduction_operators(),  region_operators(),      resize_operators(),
      scatter_operators(),     selection_operators(),  shape_operators(),       signal_operators(),
      source_operators(),      spreading_operators(),  suppression_operators(), warping_operators(),
      window_operators(),
  };
}

}  // namespace turnout::onnx
