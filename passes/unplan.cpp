#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph unplan(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (node.op == Op::fused) {
      return inline_graph(builder.graph(), unplan(node.body()), node.inputs);
    }
    if (info(node.op).op_class == OpClass::planned) return node.inputs;
    return std::nullopt;
  });
}

}  // namespace turnout
