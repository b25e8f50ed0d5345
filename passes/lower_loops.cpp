#include <algorithm>
#include <set>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// The state is the carry, the `stacked` results, and the number of the row.
Values lower(GraphBuilder& outer, const Node& node, const std::vector<std::size_t>& stacked) {
  const ForLoop loop = ForLoop::of(node);
  Values state = loop.carry;
  for (const std::size_t result : stacked) state.push_back(outer.full(node.types[result], 0));
  state.push_back(outer.sizes({loop.reverse ? loop.count - 1 : 0}, {}));

  const auto body = [&](GraphBuilder& b, const Values& in) {
    b.set_name(node.name);
    const Value row = in[state.size() - 1];
    const auto carry = std::span(in).first(loop.carry.size());
    Values rest(in.begin() + std::ssize(state), in.end());
    for (Value& sequence : std::span(rest).first(loop.sequences.size()))
      sequence = b.gather(sequence, {row}, 0);
    const Values given = inline_graph(b.graph(), node.body(), joined({carry, rest}));
    Values next(given.begin(), given.begin() + std::ssize(carry));
    for (const std::size_t result : stacked)
      next.push_back(b.scatter(in[next.size()], given[result], {row}, 0));
    next.push_back(b.apply(Op::add, row, loop.reverse ? -1 : 1));
    return next;
  };
  const Values operands = joined({state, loop.sequences, loop.fixed});
  const Values last = add_node(
      outer.graph(), {Op::while_loop,
                      operands,
                      op::While{.body = make_subgraph(types_of(outer.graph(), operands), body),
                                .count = loop.count},
                      {},
                      node.name});

  Values results(last.begin(), last.begin() + std::ssize(loop.carry));
  results.resize(node.types.size());
  for (std::size_t i = 0; i < stacked.size(); ++i)
    results[stacked[i]] = last[loop.carry.size() + i];
  return results;
}

}  // namespace

Graph lower_loops(const Graph& graph) {
  std::set<Value> used;
  const auto note = [&](Value value) {
    if (graph.node(value).op == Op::for_loop) used.insert(value);
  };
  for (const Node& node : graph.nodes()) std::ranges::for_each(node.inputs, note);
  for (const Output& output : graph.outputs()) note(output.value);

  return rewrite(
      graph, [&](GraphBuilder& builder, const Node& node, int position) -> std::optional<Values> {
        if (node.op != Op::for_loop) return std::nullopt;
        std::vector<std::size_t> stacked;
        for (auto result = static_cast<int32_t>(node.as<op::For>().carried);
             result < std::ssize(node.types); ++result) {
          if (used.contains({position, result})) stacked.push_back(result);
        }
        return lower(builder, node, stacked);
      });
}

}  // namespace turnout
