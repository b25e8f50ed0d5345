#pragma once

#include "ir/graph.h"
#include "planner/machine.h"

namespace turnout {

/// The routed graphs that a plan should hold, the best at typical sizes first: the best placement
/// at each of several sizes, and one on each single device to fall back on. All fit the memory
/// limits.
std::vector<Graph> choose_routes(const Graph& fused, const Machine& machine,
                                 const CompileOptions& options);

}  // namespace turnout
