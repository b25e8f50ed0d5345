// An opaque operation works along the last one to three axes of dense operands whose other
// axes are equal, apart from those of ir/collectives.h. It may have several results, and nothing
// fuses with it.
#pragma once

#include "ir/graph.h"

namespace turnout {

/// How the name of a user's own operation begins, in a graph and in a contract.
constexpr std::string_view custom_prefix = "custom.";

/// Throws if the operands do not suit it. `needs` gains what only a run can check.
std::vector<TensorType> infer_opaque(const Node& node, const std::vector<TensorType>& operands,
                                     std::vector<Requirement>& needs);

/// Its meaning. Floats come and go in f64 or complex128, whatever the node's types are.
std::vector<Array> evaluate_opaque(const Node& node, const std::vector<Array>& operands);

}  // namespace turnout
