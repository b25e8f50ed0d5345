#pragma once

#include "ir/graph.h"
#include "planner/destination.h"
#include "turnout/model.h"

namespace turnout {

/// `graph` with the state that `options` names on the only one of `destinations`.
Graph with_state(Graph graph, const LoadOptions& options,
                 std::span<const Destination> destinations);

}  // namespace turnout
