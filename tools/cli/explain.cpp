#include <nlohmann/json.hpp>
#include <sstream>

#include "executor/route.h"
#include "ir/views.h"
#include "planner/compile.h"
#include "planner/plan_builder.h"
#include "tools/cli/commands.h"

namespace turnout::tools {
namespace {

using Json = nlohmann::ordered_json;

/// The operation that gives a fused group its kind, or else its last one.
std::string_view operation_of(const Node& node) {
  if (node.op != Op::fused) return info(node.op).name;
  const Graph& body = node.attributes.graph("body");
  Op main = body.node(body.outputs()[0].value).op;
  for (const Node& member : body.nodes()) {
    if (is_contraction(member.op) || is_sequential(member.op) || member.op == Op::reduce)
      main = member.op;
  }
  return info(main).name;
}

Json rejections_of(const Node& node) {
  Json rejected = Json::array();
  for (const char* attribute : {"rejected", "elsewhere"}) {
    std::istringstream lines(node.attributes.contains(attribute) ? node.attributes.text(attribute)
                                                                 : "");
    for (std::string kernel, reason;
         std::getline(lines, kernel, '\t') && std::getline(lines, reason);) {
      rejected.push_back({{"kernel", kernel}, {"reason", reason}});
    }
  }
  return rejected;
}

Json describe_node(const Node& node, const SymbolValues& symbols) {
  const Attributes& attributes = node.attributes;
  const int64_t nanoseconds =
      attributes.contains("nanoseconds") ? attributes.sizes("nanoseconds")[0].evaluate(symbols) : 0;
  Json entry = {{"name", node.name},
                {"op", operation_of(node)},
                {"device", attributes.text("device")},
                {"kernel", attributes.contains("kernel") ? attributes.text("kernel")
                                                         : std::string(info(node.op).name)},
                {"predicted_us", static_cast<double>(nanoseconds) / 1e3},
                {"rejected", rejections_of(node)}};
  if (node.op == Op::fused) {
    for (const Node& member : attributes.graph("body").nodes()) {
      if (!is_view(member.op) && !member.inputs.empty())
        entry["computes"].push_back(info(member.op).name);
    }
  }
  if (node.op == Op::copy || node.op == Op::contiguize)
    entry["bytes"] = node.type().bytes().evaluate(symbols);
  if (node.op == Op::copy) {
    entry["from"] = attributes.text("to") == "cpu" ? attributes.text("device") : "cpu";
    entry["to"] = attributes.text("to");
  }
  return entry;
}

/// The nodes of a branch or a loop follow it, with their times for one pass.
void add_nodes(const Graph& graph, const SymbolValues& symbols, Json& nodes) {
  for (const Node& node : graph.nodes()) {
    const bool is_control = info(node.op).op_class == OpClass::control;
    if (!is_control && !node.attributes.contains("nanoseconds")) continue;
    nodes.push_back(describe_node(node, symbols));
    for (const auto& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.second); subgraph && is_control)
        add_nodes(**subgraph, symbols, nodes);
    }
  }
}

}  // namespace

void explain(const ModelFlags& model, const InputFlags& inputs) {
  Graph graph = model.read_graph();
  const CompileOptions options = model.options();
  const RoutedGraph routed = optimize_and_route(std::move(graph), model.destinations(), options);
  const Plan plan = draft_plan(routed.routes, routed.machine, options).plan;
  const SymbolValues symbols = inputs.empty()
                                   ? typical_symbols(plan)
                                   : bind_symbols(plan, order_inputs(plan.inputs, inputs.read()));
  for (const Requirement& requirement : plan.requirements) {
    if (!inputs.empty()) requirement.check(symbols);
  }

  Json routes;
  std::vector<double> times;
  for (const Route& route : routes_of(plan)) {
    times.push_back(predict_nanoseconds(plan, route.steps, symbols) / 1e6);
    routes.push_back({{"devices", route.name}, {"predicted_ms", times.back()}});
  }
  const auto best = std::ranges::min_element(times) - times.begin();
  Json nodes = Json::array();
  add_nodes(routed.routes[best], symbols, nodes);
  const Json report = {
      {"predicted_ms", times[best]},
      {"copies",
       std::ranges::count_if(nodes, [](const Json& node) { return node["op"] == "copy"; })},
      {"sizes", symbols},
      {"route", routes[best]["devices"]},
      {"routes", routes},
      {"nodes", nodes}};
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace turnout::tools
