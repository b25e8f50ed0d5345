#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph shorten_views(const Graph& graph) {
  constexpr int longest = 64;
  std::vector<int> lengths(graph.nodes().size());
  const auto rule = [&](GraphBuilder& builder, const Node& node,
                        int position) -> std::optional<Values> {
    if (!is_view(node.op)) return std::nullopt;
    lengths[position] = lengths[graph.nodes()[position].inputs[0].node] + 1;
    // Blocks cannot be laid out anew.
    if (lengths[position] < longest || is_quantized(node.type().dtype)) return std::nullopt;
    lengths[position] = 0;
    return Values{builder.add(Op::contiguize, {builder.graph().add(node)})};
  };
  return rewrite(graph, rule);
}

}  // namespace turnout
