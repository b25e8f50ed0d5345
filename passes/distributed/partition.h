// Turns a graph of whole tensors, some of which are sharded, into the graph of one rank. Each node
// in turn takes the division of its work that costs least, with the collectives that bring its
// operands there. Nothing in that choice depends on the rank.
#pragma once

#include "passes/distributed/spread.h"

namespace turnout {

struct Partitioned {
  Graph graph;
  Spreads outputs;  // each whole or split
};

/// The inputs of `graph` lie as `inputs` says, and its outputs stay where they are computed.
Partitioned partition(const Graph& graph, const Spreads& inputs, const Ranks& job);

}  // namespace turnout
