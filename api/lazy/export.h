#pragma once

#include "ir/graph.h"
#include "turnout/transforms.h"

namespace turnout::lazy {

/// The graph of `function` for inputs of these types, whose shapes may hold symbols. What else it
/// reads becomes constants. Its outputs have no names.
Graph graph_of(const Function& function, const std::vector<Port>& inputs);

}  // namespace turnout::lazy
