#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// Without a seed, the node's name sets its numbers apart from those of the others, with a warning.
uint64_t random_key(const GraphBuilder& builder, const std::optional<std::string>& seed);
/// In [0, 1) and in the compute type, with no more bits than `type` has, so that none rounds to 1.
Term unit_uniform(GraphBuilder& builder, uint64_t key, const TensorType& type);

}  // namespace turnout::onnx
