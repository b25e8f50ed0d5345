#include <unordered_map>

#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// Equal for equal nodes, and seldom for others.
std::string fingerprint(const Node& node) {
  std::string key = fmt::format("{} {}", info(node.op).name, to_string(node.type()));
  for (const Value input : node.inputs) key += fmt::format(" {}.{}", input.node, input.result);
  for (const auto& attribute : node.attributes) {
    if (const auto* sizes = std::get_if<Shape>(&attribute.second)) key += to_string(*sizes);
    // Only the start of a constant: reading all the weights would take longer than compiling.
    if (const auto* array = std::get_if<Array>(&attribute.second))
      key += array->bytes().text().substr(0, 64);
  }
  return key;
}

}  // namespace

Graph eliminate_common_subexpressions(const Graph& graph) {
  std::unordered_map<std::string, std::vector<Values>> seen;
  return rewrite(graph, [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (node.op == Op::input) return std::nullopt;
    std::vector<Values>& alike = seen[fingerprint(node)];
    for (const Values& earlier : alike) {
      if (builder.graph().node(earlier[0]).attributes == node.attributes) return earlier;
    }
    return alike.emplace_back(add_node(builder.graph(), node));
  });
}

}  // namespace turnout
