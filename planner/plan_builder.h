#pragma once

#include "executor/plan.h"
#include "ir/graph.h"
#include "planner/options.h"

namespace turnout {

/// A constant that is still to be written, in panels of `panel` columns or dense.
struct PendingConstant {
  const Graph* graph;  // the routed graph, or one of its subgraphs
  Value value;
  int64_t panel;
};

/// A Plan that lacks only the slow parts: `code` and `constants` are to be made from these lists.
struct PlanDraft {
  Plan plan;
  std::vector<std::string> sources;  // MLIR
  std::vector<PendingConstant> constants;
};

/// Generates the routine of each node of a routed graph, and gives each value a buffer.
PlanDraft draft_plan(const Graph& routed, const Destination& destination,
                     const CompileOptions& options);

}  // namespace turnout
