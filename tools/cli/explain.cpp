#include <algorithm>

#include "ir/control.h"
#include "ir/planning.h"
#include "tools/cli/commands.h"
#include "tools/cli/step_costs.h"
#include "tools/cli/table.h"
#include "tools/inspect/description.h"
#include "tools/inspect/escape.h"

namespace turnout::tools {
namespace {

/// The nodes of a branch or a loop follow it, with their times for one pass.
void add_nodes(const Graph& graph, const Inspection& inspection, Json& nodes) {
  for (const Node& node : graph.nodes()) {
    if (!is_control(node) && !node.planning().nanoseconds) continue;
    nodes.push_back(describe_node(inspection, inspection.stages.back(), node,
                                  node.inputs.empty() ? nullptr : &graph.node(node.inputs[0])));
    if (!is_control(node)) continue;
    for (const auto& [role, inner] : node.subgraphs()) add_nodes(inner, inspection, nodes);
  }
}

void print_prediction(const Inspection& inspection, const Json& routes, bool has_inputs) {
  fmt::print("A run on {} is predicted to take {:.3f} ms{}.\n", routes["route"].get<std::string>(),
             routes["predicted_ms"].get<double>(), sizes_clause(inspection.sizes, has_inputs));
  for (const Json& other : routes["routes"]) {
    if (other["devices"] == routes["route"]) continue;
    fmt::print("On {} it would take {:.3f} ms.\n", other["devices"].get<std::string>(),
               other["predicted_ms"].get<double>());
  }
  if (routes["guesses_sizes"])
    fmt::print(
        "Some sizes depend on the data, so their times are guesses; profile measures them.\n");
}

void print_collectives(const Json& nodes) {
  std::vector<Row> rows = {{"bytes", "ranks", "kernel", "node"}};
  for (const Json& node : nodes) {
    if (node.contains("ranks"))
      rows.push_back(
          {size_text(node["bytes"]), node["ranks"].dump(), node["kernel"], node["name"]});
  }
  if (rows.size() == 1) return;
  fmt::print("\nCollectives\n");
  print_rows("rrll", rows);
}

void print_node(const Json& node) {
  const auto text = [](const Json& value) { return printable(value.get<std::string>()); };
  fmt::print("\n{}: {}", text(node["name"]), text(node["label"]));
  if (node.contains("kernel")) {
    fmt::print(" on {}, by {}, in {:.1f} us", printable(node.value("device", "cpu")),
               text(node["kernel"]), node["predicted_us"].get<double>());
  }
  fmt::print("\n");
  std::vector<Row> rows;
  if (const std::vector<std::string> origins = node["origins"]; origins.size() > 1)
    rows.push_back({"computes", fmt::to_string(fmt::join(origins, ", "))});
  if (node.contains("schedule")) rows.push_back({"schedule", node["schedule"]});
  if (node.contains("bytes")) rows.push_back({"moves", size_text(node["bytes"])});
  for (const Json& other : node.value("rejected", Json::array()))
    rows.push_back({"rejected", text(other["kernel"]) + ": " + text(other["reason"])});
  print_rows("ll", rows);
}

}  // namespace

void explain(const ModelFlags& model, const InputFlags& inputs, const ReportFlags& report) {
  const Inspection inspection = inspect(model, inputs);
  Json nodes = Json::array();
  add_nodes(inspection.stages.back().graph, inspection, nodes);
  Json routes = describe_routes(inspection);
  if (!report.has_summary()) {
    routes["copies"] =
        std::ranges::count_if(nodes, [](const Json& node) { return node["op"] == "copy"; });
    routes["nodes"] = std::move(nodes);
    return fmt::print("{}\n", to_text(routes));
  }
  print_prediction(inspection, routes, !inputs.empty());
  print_summary(predict_steps(inspection));
  print_collectives(nodes);
  if (!report.all) return fmt::print("\n--all adds each node, and why it has its kernel.\n");
  for (const Json& node : nodes) print_node(node);
}

}  // namespace turnout::tools
