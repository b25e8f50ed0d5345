#pragma once

#include <functional>

#include "ir/graph.h"

namespace turnout::test {

/// A smaller graph for which `fails` still holds. It drops outputs, ends the graph earlier, starts
/// it later, and skips nodes, until none of that is possible.
Graph shrink(Graph graph, const std::function<bool(const Graph&)>& fails);

}  // namespace turnout::test
