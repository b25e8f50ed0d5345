#pragma once

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

struct Routing {
  /// Each node that runs has the attributes `kernel` and `device`. Every change of layout is a
  /// `contiguize` node and every transfer a `copy` node; nothing later adds one.
  Graph graph;
  double seconds = 0;  // predicted, at typical sizes
};

/// Binds each node of a fused graph to a kernel of `destination`.
Routing route(const Graph& graph, const Destination& destination, const CompileOptions& options);

}  // namespace turnout
