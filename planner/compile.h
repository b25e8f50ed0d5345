#pragma once

#include <span>

#include "executor/plan.h"
#include "ir/graph.h"
#include "planner/machine.h"
#include "planner/selection/composites.h"

namespace turnout {

struct RoutedGraph {
  Machine machine;
  std::vector<Graph> routes;  // the best at typical sizes first
};

/// Runs the passes, then places the graph on the candidates, in one way or several.
RoutedGraph optimize_and_route(Graph graph, std::span<const Destination> candidates,
                               const CompileOptions& options, const AfterPass& after_pass = {});

struct Compilation {
  Plan plan;

  int compiled_kernels = 0;  // those that were not in the cache
};

Compilation compile(Graph graph, std::span<const Destination> candidates,
                    const CompileOptions& options);

}  // namespace turnout
