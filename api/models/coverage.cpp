#include "api/models/coverage.h"

#include "api/models/loading.h"
#include "api/models/targets.h"
#include "ir/planning.h"
#include "lazy/function.h"
#include "planner/compile.h"

namespace turnout {
namespace {

std::optional<std::set<std::string>> devices_used(const Graph& graph,
                                                  const std::vector<std::string>& targets) {
  static const CompileOptions options;
  try {
    const RoutedGraph routed = optimize_and_route(graph, destinations_for(targets, {})[0], options);
    std::set<std::string> devices;
    for (const Node& node : routed.routes[0].nodes()) {
      if (node.op != Op::copy && !node.planning().device.empty())
        devices.emplace(node.planning().device);
    }
    return devices;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return std::nullopt;
  }
}

}  // namespace

std::vector<std::optional<std::set<std::string>>> planned_devices(
    const Function& function, const Tensors& examples, const std::vector<std::string>& targets) {
  const lazy::Traced traced = lazy::trace(function, examples);
  Graph graph;
  GraphBuilder builder(graph);
  Values inputs;
  for (const Tensor& x : lazy::joined(examples, traced.hidden_operands()))
    inputs.push_back(builder.input(fmt::format("x{}", inputs.size()), {x.dtype(), x.shape()}));
  for (const Value output : traced.recipe->build(builder, inputs, traced.integers))
    graph.add_output(fmt::format("y{}", graph.outputs().size()), output);

  std::vector<std::optional<std::set<std::string>>> found;
  for (const std::string& target : targets) {
    const auto alone = devices_used(graph, {target});
    found.push_back(alone || target == "cpu" ? alone : devices_used(graph, {"cpu", target}));
  }
  return found;
}

}  // namespace turnout
