#pragma once

#include <span>

#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// Has a CPU compute chains of layers tile by tile, where the rates of its caches say that it pays.
Graph with_tiles(Graph graph, std::span<const Destination> candidates,
                 const CompileOptions& options);

}  // namespace turnout
