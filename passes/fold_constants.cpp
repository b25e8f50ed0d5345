#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int64_t modest = 1 << 16;

/// Folding may keep a model's size, but not add much to it.
int64_t most_elements(const Graph& graph, const Node& node) {
  if (is_contraction(node.op) || is_attention(node.op))
    return small_constant;  // the interpreter is too slow for more
  Size stored;
  for (const Value input : node.inputs) {
    const Node& base = graph.node(view_base(graph, input));
    if (base.op == Op::constant) stored += element_count(base.type().shape);
  }
  return std::max(stored.value(), modest);
}

/// A small rearranged constant is laid out anew, so that its kernel reads it in order. Large ones
/// stay views until the planner packs them, which saves a copy.
bool is_worth_laying_out(const Graph& graph, Value view) {
  const Op op = graph.node(view).op;
  if (op == Op::broadcast || op == Op::window || !is_constant(graph, view)) return false;
  const int64_t count = element_count(graph.type(view).shape).value();
  return count <= modest &&
         count <= element_count(graph.type(view_base(graph, view)).shape).value() &&
         is_real(graph.type(view).dtype);
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    Graph& result = builder.graph();
    if (std::optional<Node> folded = fold(result, node, most_elements(result, node))) {
      return Values{result.add(std::move(*folded))};
    }
    if (!is_view(node.op)) return std::nullopt;
    const Value view = result.add(node);
    return Values{is_worth_laying_out(result, view) ? builder.constant(constant_array(result, view))
                                                    : view};
  });
}

}  // namespace turnout
