#pragma once

#include "ir/builder.h"
#include "ir/graph.h"
#include "turnout/transforms.h"

namespace turnout::lazy {

/// The graph of `function` for inputs of these types, whose shapes may hold symbols. What else it
/// reads becomes constants. Its outputs have no names.
Graph graph_of(const Function& function, const std::vector<Port>& inputs);

/// Adds what `function` does with `operands` to the builder's graph. It is traced once, with a
/// number for each symbolic size, so it must not compute with those numbers.
Values add_function(GraphBuilder& builder, const Function& function, const Values& operands);

}  // namespace turnout::lazy
