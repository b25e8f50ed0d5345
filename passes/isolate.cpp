#include "passes/isolate.h"

#include <utility>

namespace turnout {

Value isolate(GraphBuilder& builder, Node node) {
  auto body = std::make_shared<Graph>();
  Values operands = std::exchange(node.inputs, {});
  for (const Value operand : operands)
    node.inputs.push_back(body->add({.op = Op::input, .types = {builder.graph().type(operand)}}));
  body->add_output("", body->add(std::move(node)));
  return builder.add(Op::fused, std::move(operands), op::Fused{std::move(body)});
}

const Node* lone_operation(const Graph& body) {
  const Node& last = body.nodes().back();
  const bool is_alone =
      body.nodes().size() == body.inputs().size() + 1 && last.inputs == body.inputs();
  return is_alone && !last.inputs.empty() ? &last : nullptr;
}

}  // namespace turnout
