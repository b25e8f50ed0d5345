#include "planner/memory/in_place.h"

#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "kernels/routine.h"

namespace turnout {

Graph mark_in_place(const Graph& routed, const BindingTable& bindings) {
  const Lifetimes lifetimes(routed, bindings);
  return rewrite(routed,
                 [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
                   const std::optional<int> copied =
                       node.op == Op::fused ? kernels::copied_input(node.body()) : std::nullopt;
                   if (!copied) return std::nullopt;
                   const Value source = routed.nodes()[position].inputs[*copied];
                   const Op origin = routed.node(source).op;
                   // An input that is on the device already stands in for its copy, which must then
                   // stay whole.
                   if (origin == Op::input || origin == Op::copy || origin == Op::constant ||
                       origin == Op::bind ||
                       std::ranges::count(lifetimes.overwritable({position}), source) == 0) {
                     return std::nullopt;
                   }
                   node.plan().in_place = *copied;
                   return add_node(builder.graph(), std::move(node));
                 });
}

std::vector<std::optional<Value>> resident_donors(const Graph& graph) {
  std::vector<std::optional<Value>> donors(graph.outputs().size());
  for (const Value input : graph.inputs()) {
    const std::optional<int64_t> output = graph.node(input).as<op::Input>().donated_to;
    if (output && !graph.node(input).planning().device.empty()) donors.at(*output) = input;
  }
  return donors;
}

Lifetimes::Lifetimes(const Graph& routed, const BindingTable& bindings)
    : graph_(routed), bindings_(bindings) {
  for (int32_t position = 0; position < std::ssize(routed.nodes()); ++position) {
    const Node& node = routed.nodes()[position];
    if (is_view(node.op)) continue;
    for (const Value input : node.inputs) last_use_[view_base(routed, input)] = position;
    if (const std::optional<int64_t> operand = node.planning().in_place)
      first_tenants_[{position}] = first_tenant(node.inputs[*operand]);
    for (int32_t i = 0; node.op == Op::while_loop && i < std::ssize(node.types); ++i)
      first_tenants_[{position, i}] = first_tenant(node.inputs[i]);
  }
  for (const Output& output : routed.outputs())
    last_use_[view_base(routed, output.value)] = INT32_MAX;
}

Value Lifetimes::first_tenant(Value value) const {
  value = view_base(graph_, value);
  const auto found = first_tenants_.find(value);
  return found == first_tenants_.end() ? value : found->second;
}

Values Lifetimes::overwritable(Value result) const {
  const Node& node = graph_.node(result);
  if (node.op != Op::fused || !bindings_.named(node.planning().kernel).in_place) return {};
  Values operands;
  for (const int slot : kernels::overwritable_inputs(node.body(), result.result)) {
    if (last_use_.at(node.inputs[slot]) == result.node) operands.push_back(node.inputs[slot]);
  }
  return operands;
}

bool Lifetimes::may_replace(Value input, Value output) const {
  const Value first = first_tenant(output);
  const auto last = last_use_.find(input);
  return last == last_use_.end() || last->second < first.node ||
         std::ranges::count(overwritable(first), input) != 0;
}

}  // namespace turnout
