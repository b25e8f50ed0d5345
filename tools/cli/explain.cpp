#include <algorithm>

#include "ir/planning.h"
#include "tools/cli/commands.h"
#include "tools/inspect/description.h"

namespace turnout::tools {
namespace {

/// The nodes of a branch or a loop follow it, with their times for one pass.
void add_nodes(const Graph& graph, const Inspection& inspection, Json& nodes) {
  for (const Node& node : graph.nodes()) {
    const bool is_control = info(node.op).op_class == OpClass::control;
    if (!is_control && !node.planning().nanoseconds) continue;
    nodes.push_back(describe_node(node, inspection.stages.back().lineage, inspection.sizes));
    if (!is_control) continue;
    for (const auto& [role, inner] : node.subgraphs()) add_nodes(inner, inspection, nodes);
  }
}

}  // namespace

void explain(const ModelFlags& model, const InputFlags& inputs) {
  const Inspection inspection = inspect(model, inputs);
  Json nodes = Json::array();
  add_nodes(inspection.stages.back().graph, inspection, nodes);
  Json report = describe_routes(inspection);
  report["copies"] =
      std::ranges::count_if(nodes, [](const Json& node) { return node["op"] == "copy"; });
  report["nodes"] = std::move(nodes);
  fmt::print("{}\n", to_text(report));
}

}  // namespace turnout::tools
