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

/// The group that carries out a `contiguize` node. Its one input is the base of the operand.
Graph contiguize_body(const Graph& graph, Value operand, int64_t panel);

/// The width of the panels that `value` is packed in, or 0.
int64_t panel_of(const Graph& graph, Value value);

}  // namespace turnout
