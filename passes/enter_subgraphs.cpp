#include <algorithm>
#include <ranges>

#include "ir/constants.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

bool needs_no_operand(const Node& node) { return node.inputs.empty() && node.op != Op::input; }

/// Adds to `inner` the views that lead to `value` in `outer`. `passed` has the bases that came in.
Value repeat_inside(Graph& inner, const Graph& outer, Value value,
                    const std::map<Value, Value>& passed) {
  Values views;
  for (; is_view(outer.node(value).op); value = outer.node(value).inputs[0]) views.push_back(value);
  value = needs_no_operand(outer.node(value)) ? inner.add(outer.node(value)) : passed.at(value);
  for (const Value view : std::views::reverse(views)) {
    Node node = outer.node(view);
    node.inputs = {value};
    value = inner.add(std::move(node));
  }
  return value;
}

/// The operands from `first_fixed` on are only read. Subgraphs take those from `first_passed` on.
Node enter(const Graph& outer, Node node, std::ptrdiff_t first_passed, std::ptrdiff_t first_fixed) {
  const Values fixed(node.inputs.begin() + first_fixed, node.inputs.end());
  Values bases;
  for (const Value operand : fixed) {
    const Value base = view_base(outer, operand);
    if (!needs_no_operand(outer.node(base)) && std::ranges::count(bases, base) == 0)
      bases.push_back(base);
  }
  node.inputs = joined({std::span(node.inputs).first(first_fixed), bases});
  const std::vector<TensorType> types =
      types_of(outer, std::span(node.inputs).subspan(first_passed));
  return with_subgraphs(node, [&](const Graph& subgraph) {
    return *make_subgraph(types, [&](GraphBuilder& b, const Values& in) {
      Values arguments(in.begin(), in.end() - std::ssize(bases));
      std::map<Value, Value> passed;
      for (const Value base : bases) passed.emplace(base, in[arguments.size() + passed.size()]);
      for (const Value operand : fixed)
        arguments.push_back(repeat_inside(b.graph(), outer, operand, passed));
      return inline_graph(b.graph(), subgraph, arguments);
    });
  });
}

}  // namespace

Graph enter_subgraphs(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    Graph& result = builder.graph();
    if (node.op == Op::while_loop)
      return add_node(result, enter(result, node, 0, std::ssize(node.types)));
    if (node.op != Op::if_else) return std::nullopt;
    if (const std::optional<Array> known = splat(result, node.inputs[0])) {
      const auto& [otherwise, then] = node.as<op::If>();
      return inline_graph(result, enter_subgraphs(known->integer(0) != 0 ? *then : *otherwise),
                          {node.inputs.begin() + 1, node.inputs.end()});
    }
    return add_node(result, enter(result, node, 1, 1));
  });
}

}  // namespace turnout
