#pragma once

#include <functional>

#include "ir/graph.h"

namespace turnout {

/// Checks what `Graph::add` cannot see from one node: that every size is determined before it is
/// used, that names are unique, and that donations fit their outputs.
void verify(const Graph& graph);

/// Visits the sizes in the types and attributes of `node`, its subgraphs aside.
void for_each_size(const Node& node, const std::function<void(const Size&)>& visit);

}  // namespace turnout
