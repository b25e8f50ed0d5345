#pragma once

#include <span>

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// Runs the pipeline. A softmax or layer norm for which a user's kernel is on offer stays whole if
/// the graph is then predicted to be faster, with the fusion that this loses taken into account.
/// Otherwise the groups that it dissolved into list those kernels in the attribute `passed_over`.
Graph optimize(Graph graph, std::span<const Destination> candidates, const CompileOptions& options);

}  // namespace turnout
