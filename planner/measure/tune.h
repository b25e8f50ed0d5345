#pragma once

#include <span>

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// Times the leading routes and their schedules for each node of `graph` that has a choice, unless
/// that was done before. The results go into the destinations, whose devices must be present, and
/// into the cache folder. Returns how many routes it timed.
int tune(const Graph& graph, std::span<Destination> destinations, const CompileOptions& options);

}  // namespace turnout
