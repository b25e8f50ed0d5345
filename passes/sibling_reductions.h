#pragma once

#include "ir/graph.h"

namespace turnout {

/// Whether both nodes reduce the same axes of like operands that come from one value, so that a
/// single pass over that value serves them.
bool are_sibling_reductions(const Graph& graph, const Node& first, const Node& second);

}  // namespace turnout
