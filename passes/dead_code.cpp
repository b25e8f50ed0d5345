#include <algorithm>

#include "ir/collectives.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph eliminate_dead_code(Graph graph) {
  std::vector<bool> live(graph.nodes().size());
  for (const Output& output : graph.outputs()) live[output.value.node] = true;
  for (std::size_t i = live.size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    // A bind is used through its symbols, and an input is part of the interface.
    if (node.op == Op::input || node.op == Op::bind || (!live[i] && communicates(node)))
      live[i] = true;
    if (!live[i]) continue;
    for (const Value input : node.inputs) live[input.node] = true;
  }
  if (std::ranges::all_of(live, std::identity())) return graph;
  return rewrite(graph, [&](GraphBuilder&, const Node&, int position) {
    return live[position] ? std::nullopt : std::optional(Values{});
  });
}

}  // namespace turnout
