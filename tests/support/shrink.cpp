#include "tests/support/shrink.h"

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace turnout::test {
namespace {

/// Without what `outputs` do not need. An input goes too, unless a size comes from it.
Graph ending_in(const Graph& graph, const Values& outputs) {
  Graph ended;
  for (const Node& node : graph.nodes()) ended.add(node);
  for (const Value output : outputs)
    ended.add_output(fmt::format("y{}", ended.outputs().size()), output);
  Graph needed = eliminate_dead_code(ended);
  const std::vector<int> uses = needed.use_counts();
  Graph bare = rewrite(needed, [&](GraphBuilder&, const Node&, int position) {
    return uses[position] == 0 ? std::optional(Values{}) : std::nullopt;
  });
  try {
    verify(bare);
    return bare;
  } catch (const Error&) {
    return needed;
  }
}

Values outputs_of(const Graph& graph) {
  Values outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(output.value);
  return outputs;
}

/// `graph` with what `make` gives in place of one node.
Graph replacing(const Graph& graph, int replaced,
                const std::function<Value(GraphBuilder&, const Node&)>& make) {
  const Graph changed = rewrite(graph, [&](GraphBuilder& builder, const Node& node, int position) {
    return position == replaced ? std::optional(Values{make(builder, node)}) : std::nullopt;
  });
  return ending_in(changed, outputs_of(changed));
}

std::vector<Graph> smaller_than(const Graph& graph, int& next_name) {
  std::vector<Graph> found;
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    if (node.inputs.empty() || node.types.size() != 1) continue;
    found.push_back(ending_in(graph, {{i}}));
    // Random indices would be out of range.
    if (node.type().dtype != DType::i64) {
      found.push_back(replacing(graph, i, [&](GraphBuilder& b, const Node& old) {
        return b.input(fmt::format("cut{}", next_name++), old.type());
      }));
    }
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (graph.type(node.inputs[slot]) == node.type())
        found.push_back(
            replacing(graph, i, [&](GraphBuilder&, const Node& old) { return old.inputs[slot]; }));
    }
  }
  const auto weight = [](const Graph& one) {
    return std::pair(one.nodes().size() - one.inputs().size() + one.outputs().size(),
                     one.inputs().size());
  };
  std::erase_if(found, [&](const Graph& candidate) { return weight(candidate) >= weight(graph); });
  std::ranges::sort(found, {}, weight);
  return found;
}

}  // namespace

Graph shrink(Graph graph, const std::function<bool(const Graph&)>& fails) {
  const auto is_sound_and_fails = [&](const Graph& candidate) {
    try {
      verify(candidate);
    } catch (const Error&) {
      return false;
    }
    return fails(candidate);
  };
  for (int next_name = 0;;) {
    std::vector<Graph> candidates = smaller_than(graph, next_name);
    const auto found = std::ranges::find_if(candidates, is_sound_and_fails);
    if (found == candidates.end()) return graph;
    graph = std::move(*found);
  }
}

}  // namespace turnout::test
