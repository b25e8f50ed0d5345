#pragma once

#include <string>
#include <vector>

#include "executor/plan.h"
#include "passes/lineage.h"
#include "tools/cli/model.h"
#include "tools/inspect/labels.h"

namespace turnout::tools {

struct Stage {
  std::string_view name;
  Graph graph;
  Lineage lineage;  // up to here
};

/// What a compilation went through, or what a stored plan has kept of that.
struct Inspection {
  std::string title;
  /// If it got as far as routing, the last is the graph of `route`. A plan has only that one.
  std::vector<Stage> stages;
  SymbolValues sizes;
  Labels labels;

  Plan plan;
  std::vector<Graph> routes;
  std::vector<double> predicted_ms;  // by route
  std::size_t route = 0;
  std::vector<Target> targets;       // by device of the plan
  std::vector<std::string> sources;  // by kernel; a stored plan has its code instead

  /// Sets `sizes` and `predicted_ms`.
  void predict_at(SymbolValues values);
  void take_route(std::size_t index);
  bool has_plan() const { return !routes.empty(); }
  bool is_routed(const Stage& stage) const { return has_plan() && &stage == &stages.back(); }
};

/// Without those that only a run determines, whose values here are guesses.
SymbolValues named_sizes(SymbolValues sizes);

/// `import`, the passes, and `route`.
std::vector<std::string> stage_names();

/// Runs the stages up to `last`, and takes the route that is predicted fastest for `inputs`, or at
/// typical sizes.
Inspection inspect(const ModelFlags& model, const InputFlags& inputs,
                   std::string_view last = "route");

}  // namespace turnout::tools
