#include <numeric>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/transforms/control.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

/// Each member takes `a` or `b`, by its own element of `condition`.
Values choose(GraphBuilder& builder, Value condition, Values a, const Values& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    Shape column = builder.shape(condition);
    column.resize(builder.rank(a[i]), 1);
    a[i] = builder.apply(Op::select, {builder.reshape(condition, column), a[i], b[i]});
  }
  return a;
}

Values map_if(GraphBuilder& b, const Node& node, std::vector<int> mapped, const Size& batch) {
  const bool members_differ = std::erase(mapped, 0) != 0;
  for (int& position : mapped) --position;
  const auto branch = [&](std::string_view name) -> BuildBody {
    return [&, name](GraphBuilder& inner, const Values& in) {
      return inline_graph(inner.graph(), vmap(node.attributes.graph(name), mapped, batch), in);
    };
  };
  const Values operands(node.inputs.begin() + 1, node.inputs.end());
  if (!members_differ) return add_if(b, node.inputs[0], operands, branch("then"), branch("else"));
  const Values then = branch("then")(b, operands);
  return choose(b, node.inputs[0], then, branch("else")(b, operands));
}

/// Runs until no member's condition holds. A member that has finished keeps its state.
Values map_while(GraphBuilder& b, const Node& node, const std::vector<int>& mapped,
                 const Size& batch) {
  const auto batched = [&](const Graph& subgraph) { return vmap(subgraph, mapped, batch); };
  const Node loop = with_subgraphs(node, batched);
  if (node.attributes.contains("count")) return add_node(b.graph(), loop);
  const auto call = [&](std::string_view name, GraphBuilder& inner, const Values& in) {
    return inline_graph(inner.graph(), loop.attributes.graph(name), in);
  };
  const auto fixed = node.inputs.begin() + std::ssize(node.types);
  return add_while(
      b, {node.inputs.begin(), fixed}, {fixed, node.inputs.end()},
      [&](GraphBuilder& inner, const Values& in) {
        return Values{
            inner.reshape(inner.reduce(Op::maximum, call("condition", inner, in)[0], {0}), {})};
      },
      [&](GraphBuilder& inner, const Values& in) {
        const Value goes_on = call("condition", inner, in)[0];
        return choose(inner, goes_on, call("body", inner, in), in);
      });
}

Values map_for(GraphBuilder& b, const Node& node, const std::vector<int>& mapped,
               const Size& batch) {
  ForLoop loop = ForLoop::of(node);
  for (std::size_t i = 0; i < loop.sequences.size(); ++i) {
    if (std::ranges::count(mapped, loop.carry.size() + i) != 0)
      loop.sequences[i] = b.move_axis(loop.sequences[i], 0, 1);
  }
  Values results = add_for(b, loop, [&](GraphBuilder& inner, const Values& in) {
    return inline_graph(inner.graph(), vmap(node.attributes.graph("body"), mapped, batch), in);
  });
  for (Value& stacked : std::span(results).subspan(loop.carry.size()))
    stacked = b.move_axis(stacked, 1, 0);
  return results;
}

}  // namespace

Values map_control(GraphBuilder& b, const Node& node, const std::vector<int>& mapped,
                   const Size& batch) {
  if (node.op == Op::if_else) return map_if(b, node, mapped, batch);
  // After one pass any part of the state may differ between the members.
  Node loop = node;
  std::vector<int> all = mapped;
  const int64_t state =
      node.op == Op::for_loop ? node.attributes.integer("carried") : std::ssize(node.types);
  for (int i = 0; i < state; ++i) {
    if (std::ranges::count(mapped, i) != 0) continue;
    Shape shape = b.shape(node.inputs[i]);
    shape.insert(shape.begin(), batch);
    loop.inputs[i] = b.broadcast_to(node.inputs[i], shape);
    all.push_back(i);
  }
  return (node.op == Op::for_loop ? map_for : map_while)(b, loop, all, batch);
}

}  // namespace turnout
