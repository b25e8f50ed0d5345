#pragma once

#include "ir/graph.h"

namespace turnout {

/// The types of `node`'s results: the one place that holds the shape and type rules. Throws if the
/// node is malformed, and appends to `needs` what only the real sizes can settle.
std::vector<TensorType> infer(const Graph& graph, const Node& node,
                              std::vector<Requirement>& needs);

}  // namespace turnout
