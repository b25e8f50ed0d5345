#pragma once

#include "executor/plan.h"
#include "ir/graph.h"
#include "kernels/routine.h"
#include "planner/machine.h"

namespace turnout {

/// A constant that is still to be written, in panels or dense.
struct PendingConstant {
  const Graph* graph;  // the routed graph, or one of its subgraphs
  Value value;
  kernels::Panels panels;
};

/// A Plan that lacks only the slow parts: `code` and `constants` are to be made from these lists.
struct PlanDraft {
  Plan plan;
  std::vector<std::string> sources;    // MLIR
  std::vector<const Target*> targets;  // by device of the plan
  std::vector<PendingConstant> constants;
  std::map<const Node*, int> stored;  // which of them a constant, or a Contiguize of one, is
  std::map<const Node*, std::string> schedules;
  /// By contract, if the options ask for them.
  std::map<std::string, std::vector<std::string>> candidates;
};

/// Generates the routine of each node of the routed graphs, and gives each value a buffer. The
/// routes share kernels and constants.
PlanDraft draft_plan(std::span<const Graph> routes, const Machine& machine,
                     const CompileOptions& options);

}  // namespace turnout
