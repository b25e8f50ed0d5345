#pragma once

#include "planner/destination.h"
#include "planner/options.h"

namespace turnout {

/// Has the products of `graph` take 8-bit operands, as far as all `candidates` gain by that.
Graph with_bytes(Graph graph, std::span<const Destination> candidates,
                 const CompileOptions& options);

}  // namespace turnout
