#include <unordered_map>

#include "ir/collectives.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// Equal for equal nodes, and seldom for others.
std::string fingerprint(const Node& node) {
  std::string key =
      fmt::format("{} {} {}", info(node.op).name, to_string(node.type()), node.attributes.hash());
  for (const Value input : node.inputs) key += fmt::format(" {}.{}", input.node, input.result);
  return key;
}

}  // namespace

Graph eliminate_common_subexpressions(const Graph& graph) {
  std::unordered_map<std::string, std::vector<int32_t>> seen;
  return rewrite(graph, [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (node.op == Op::input || communicates(node)) return std::nullopt;
    const std::span<const Node> kept = builder.graph().nodes();
    std::vector<int32_t>& alike = seen[fingerprint(node)];
    for (const int32_t earlier : alike) {
      if (kept[earlier].attributes == node.attributes) return results_of(builder.graph(), earlier);
    }
    alike.push_back(static_cast<int32_t>(kept.size()));
    return std::nullopt;
  });
}

}  // namespace turnout
