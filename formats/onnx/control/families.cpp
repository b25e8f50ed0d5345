#include "formats/onnx/operators.h"

namespace turnout::onnx {

// Each is the table of one file in this folder.
std::span<const Operator> branch_operators();
std::span<const Operator> loop_operators();
std::span<const Operator> sequence_operators();

Families control_families() {
  return {
      branch_operators(),
      loop_operators(),
      sequence_operators(),
  };
}

}  // namespace turnout::onnx
