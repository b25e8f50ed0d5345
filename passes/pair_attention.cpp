#include "ir/attention.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {

Graph pair_attention(const Graph& graph) {
  const auto node_at = [&](int32_t position) -> const Node& { return graph.nodes()[position]; };
  std::map<Values, std::vector<int32_t>> by_operands;
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    if (is_attention(node_at(i).op)) by_operands[node_at(i).inputs].push_back(i);
  }
  std::map<int32_t, std::vector<int32_t>> groups;  // by the earliest; the main one is last
  for (const auto& [operands, alike] : by_operands) {
    for (const int32_t main : alike) {
      std::vector<int32_t> group;
      std::ranges::copy_if(alike, std::back_inserter(group), [&](int32_t other) {
        return is_companion(node_at(other), node_at(main));
      });
      if (group.empty()) continue;
      std::ranges::sort(group, {}, [&](int32_t i) { return node_at(i).as<op::Attention>().of; });
      group.push_back(main);
      groups[std::ranges::min(group)] = group;
    }
  }
  std::map<int32_t, Value> placed;
  return rewrite(graph, [&](GraphBuilder& b, const Node& node, int position) {
    if (const auto group = groups.find(position); group != groups.end()) {
      for (const int32_t member : group->second) {
        Node moved = node_at(member);
        moved.inputs = node.inputs;
        placed[member] = b.graph().add(std::move(moved));
      }
    }
    return placed.contains(position) ? std::optional(Values{placed.at(position)}) : std::nullopt;
  });
}

}  // namespace turnout
