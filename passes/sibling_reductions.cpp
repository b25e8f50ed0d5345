#include "passes/sibling_reductions.h"

#include <algorithm>
#include <utility>

namespace turnout {
namespace {

/// The values a few steps before `node` that it reads whole.
std::set<Value> sources_of(const Graph& graph, const Node& node) {
  constexpr int farthest = 6;
  std::set<Value> found;
  Values recent = node.inputs;
  for (int step = 0; step < farthest; ++step) {
    for (const Value value : std::exchange(recent, {})) {
      const Node& source = graph.node(value);
      if (source.op == Op::broadcast || source.op == Op::constant || !found.insert(value).second)
        continue;
      if (is_scalar(source.op) || source.op == Op::reshape || source.op == Op::pad ||
          source.op == Op::reduce) {
        recent.insert(recent.end(), source.inputs.begin(), source.inputs.end());
      }
    }
  }
  return found;
}

}  // namespace

bool are_sibling_reductions(const Graph& graph, const Node& first, const Node& second) {
  if (first.op != Op::reduce || second.op != Op::reduce ||
      first.type().shape != second.type().shape ||
      graph.type(first.inputs[0]).shape != graph.type(second.inputs[0]).shape) {
    return false;
  }
  const std::set<Value> read = sources_of(graph, first);
  return std::ranges::any_of(sources_of(graph, second),
                             [&](Value source) { return read.contains(source); });
}

}  // namespace turnout
