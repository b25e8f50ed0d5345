#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"
#include "passes/passes.h"
#include "planner/options.h"

namespace turnout {

/// Is given each pass of the pipeline with its result, and returns whether to go on.
using AfterPass = std::function<bool(const Pass&, const Graph&)>;

/// Runs the pipeline. A softmax or layer norm for which a user's kernel is on offer stays whole if
/// the graph is then predicted to be faster, with the fusion that this loses taken into account.
/// Otherwise the groups that it dissolved into list those kernels in the attribute `passed_over`.
Graph optimize(Graph graph, std::span<const Destination> candidates, const CompileOptions& options,
               const AfterPass& after_pass = {});

}  // namespace turnout
