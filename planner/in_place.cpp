#include "planner/in_place.h"

#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"

namespace turnout {

Graph mark_in_place(const Graph& routed, const BindingTable& bindings) {
  const Lifetimes lifetimes(routed, bindings);
  return rewrite(
      routed, [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
        const std::optional<int> copied = node.op == Op::fused
                                              ? kernels::copied_input(node.attributes.graph("body"))
                                              : std::nullopt;
        if (!copied) return std::nullopt;
        const Value source = routed.nodes()[position].inputs[*copied];
        const Op origin = routed.node(source).op;
        // An input that is on the device already stands in for its copy, which must then stay
        // whole.
        if (origin == Op::input || origin == Op::copy || origin == Op::constant ||
            origin == Op::bind ||
            std::ranges::count(lifetimes.overwritable({position}), source) == 0) {
          return std::nullopt;
        }
        node.attributes["in_place"] = Shape{*copied};
        return add_node(builder.graph(), std::move(node));
      });
}

std::optional<Value> resident_donor(const Graph& graph, std::size_t output) {
  for (const Value input : graph.inputs()) {
    const Attributes& attributes = graph.node(input).attributes;
    if (attributes.contains("device") && attributes.contains("donated_to") &&
        attributes.integer("donated_to") == static_cast<int64_t>(output))
      return input;
  }
  return std::nullopt;
}

Value first_tenant(const Graph& routed, Value value) {
  for (;;) {
    value = view_base(routed, value);
    const Node& node = routed.node(value);
    if (node.op != Op::while_loop && !node.attributes.contains("in_place")) return value;
    value =
        node.inputs[node.op == Op::while_loop ? value.result : node.attributes.integer("in_place")];
  }
}

Lifetimes::Lifetimes(const Graph& routed, const BindingTable& bindings)
    : graph_(routed), bindings_(bindings) {
  for (int32_t position = 0; position < std::ssize(routed.nodes()); ++position) {
    const Node& node = routed.nodes()[position];
    if (is_view(node.op)) continue;
    for (const Value input : node.inputs) last_use_[view_base(routed, input)] = position;
  }
  for (const Output& output : routed.outputs())
    last_use_[view_base(routed, output.value)] = INT32_MAX;
}

Values Lifetimes::overwritable(Value result) const {
  const Node& node = graph_.node(result);
  if (node.op != Op::fused || !bindings_.named(node.attributes.text("kernel")).in_place) return {};
  Values operands;
  for (const int slot :
       kernels::overwritable_inputs(node.attributes.graph("body"), result.result)) {
    if (last_use_.at(node.inputs[slot]) == result.node) operands.push_back(node.inputs[slot]);
  }
  return operands;
}

bool Lifetimes::may_replace(Value input, Value output) const {
  const Value first = first_tenant(graph_, output);
  const auto last = last_use_.find(input);
  return last == last_use_.end() || last->second < first.node ||
         std::ranges::count(overwritable(first), input) != 0;
}

}  // namespace turnout
