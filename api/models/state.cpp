#include "api/models/state.h"

#include <algorithm>

#include "api/models/growing_state.h"
#include "base/error.h"
#include "base/suggest.h"
#include "ir/planning.h"
#include "ir/rewrite.h"

namespace turnout {
namespace {

int64_t position_of(const std::vector<Port>& ports, std::string_view role,
                    const std::string& name) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail(ErrorCode::invalid_argument, "state: there is no {} '{}'{}", role, name,
         did_you_mean(name, names));
  return found - names.begin();
}

}  // namespace

Graph with_state(Graph graph, const LoadOptions& options,
                 std::span<const Destination> destinations) {
  if (options.state.empty()) return graph;
  if (destinations.size() != 1)
    fail(ErrorCode::invalid_argument, "a model with a state runs on one device, not on '{}'",
         options.device);
  StateNames state = options.state;
  graph = with_room_to_grow(std::move(graph), state);
  const std::vector<Port> inputs = graph.input_ports();
  const std::vector<Port> outputs = graph.output_ports();
  std::set<std::string> taken;
  for (const auto& [input, output] : state) {
    const TensorType& before = inputs[position_of(inputs, "input", input)].type;
    const TensorType& after = outputs[position_of(outputs, "output", output)].type;
    if (before != after) {
      fail(ErrorCode::invalid_argument, "state: the input '{}' is {}, but the output '{}' is {}",
           input, to_string(before), output, to_string(after));
    }
    if (!taken.insert(output).second)
      fail(ErrorCode::invalid_argument, "state: the output '{}' is named twice", output);
  }
  return rewrite(graph, [&](GraphBuilder& builder, Node node, int) -> std::optional<Values> {
    if (node.op != Op::input || !state.contains(node.name)) return std::nullopt;
    node.attributes = op::Input{position_of(outputs, "output", state.at(node.name))};
    node.plan().device = destinations[0].name;
    return add_node(builder.graph(), std::move(node));
  });
}

}  // namespace turnout
