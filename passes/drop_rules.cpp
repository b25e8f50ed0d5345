#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph drop_rules(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder&, const Node& node, int) -> std::optional<Values> {
    if (node.op != Op::derivative) return std::nullopt;
    return Values(node.inputs.begin(), node.inputs.begin() + std::ssize(node.types));
  });
}

}  // namespace turnout
