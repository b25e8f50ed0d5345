#include "ir/attention.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph pair_attention(const Graph& graph) {
  std::map<Values, std::vector<int32_t>> by_operands;
  std::map<int32_t, std::array<int32_t, 2>> pairs;  // by the earlier one; the companion is first
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    if (!is_attention(node.op)) continue;
    std::vector<int32_t>& alike = by_operands[node.inputs];
    for (const int32_t earlier : alike) {
      if (is_companion(graph.nodes()[earlier], node)) pairs[earlier] = {earlier, i};
      if (is_companion(node, graph.nodes()[earlier])) pairs[earlier] = {i, earlier};
    }
    alike.push_back(i);
  }
  std::map<int32_t, Value> placed;
  return rewrite(graph, [&](GraphBuilder& b, const Node& node, int position) {
    if (const auto pair = pairs.find(position); pair != pairs.end()) {
      for (const int32_t member : pair->second) {
        Node moved = graph.nodes()[member];
        moved.inputs = node.inputs;
        placed[member] = b.graph().add(std::move(moved));
      }
    }
    return placed.contains(position) ? std::optional(Values{placed.at(position)}) : std::nullopt;
  });
}

}  // namespace turnout
