#pragma once

#include <span>

#include "executor/plan.h"
#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

struct RoutedGraph {
  Graph graph;
  std::size_t destination;
};

/// Runs the passes, then routes the graph to the candidate on which it is predicted to be fastest.
RoutedGraph optimize_and_route(Graph graph, std::span<const Destination> candidates,
                               const CompileOptions& options);

struct Compilation {
  Plan plan;
  std::size_t destination;
  int compiled_kernels = 0;  // those that were not in the cache
};

Compilation compile(Graph graph, std::span<const Destination> candidates,
                    const CompileOptions& options);

}  // namespace turnout
