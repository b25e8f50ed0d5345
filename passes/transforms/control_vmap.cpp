#include <algorithm>

#include "ir/control.h"
#include "ir/matrices.h"
#include "ir/rewrite.h"
#include "passes/transforms/control.h"
#include "passes/transforms/derivatives.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

Value with_batch(GraphBuilder& b, Value x, const Size& batch) {
  Shape shape = b.shape(x);
  shape.insert(shape.begin(), batch);
  return b.broadcast_to(x, shape);
}

/// Each member takes `x` or `y`, by its own element of `condition`.
Value choose(GraphBuilder& b, Value condition, Value x, Value y) {
  Shape column = b.shape(condition);
  column.resize(b.rank(x), 1);
  return b.apply(Op::select, {b.reshape(condition, column), x, y});
}

Values choose(GraphBuilder& b, Value condition, Values x, const Values& y) {
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = choose(b, condition, x[i], y[i]);
  return x;
}

Value any(GraphBuilder& b, Value flags) { return b.reshape(b.reduce(Op::maximum, flags, {0}), {}); }

/// A member that takes no part repeats the work of the first one that does, which must exist. So it
/// fails, or loops, no more than that one. No derivative comes back from the repetition.
Values with_stand_ins(GraphBuilder& b, Value takes_part, Values operands,
                      const std::vector<int>& positions) {
  const Size batch = b.shape(takes_part)[0];
  const Value first = b.reduce(
      Op::minimum, b.apply(Op::select, {takes_part, b.iota(batch), b.sizes({batch}, {})}), {0});
  for (const int i : positions)
    operands[i] = choose(b, takes_part, operands[i], frozen(b, b.gather(operands[i], {first}, 0)));
  return operands;
}

/// The inputs on which it depends whether `body` fails or ends.
std::vector<int> decisive_inputs(const Graph& body) {
  std::vector<bool> decides(body.nodes().size());
  for (std::size_t i = decides.size(); i-- > 0;) {
    const Node& node = body.nodes()[i];
    std::size_t first = node.inputs.size();
    if (node.op == Op::gather || node.op == Op::scatter) first = node.op == Op::gather ? 1 : 2;
    if (decides[i] || is_matrix_operation(node.op) || is_control(node)) first = 0;
    for (const Value input : std::span(node.inputs).subspan(first)) decides[input.node] = true;
  }
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(body.inputs()); ++i) {
    if (decides[body.inputs()[i].node]) positions.push_back(i);
  }
  return positions;
}

bool is_elementwise(const Node& node) {
  return info(node.op).op_class <= OpClass::scalar || node.op == Op::broadcast ||
         node.op == Op::reshape;
}

/// The results of `branch`, which are right for the members that take it.
Values map_branch(GraphBuilder& b, const Graph& branch, Value takes, Values operands,
                  std::vector<int> mapped) {
  const Size batch = b.shape(takes)[0];
  if (std::ranges::all_of(branch.nodes(), is_elementwise)) {
    // This cannot fail, and fuses, so all members compute it. Only their derivatives are held back.
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (!is_inexact(b.dtype(operands[i]))) continue;
      if (std::ranges::count(mapped, i) == 0) {
        operands[i] = with_batch(b, operands[i], batch);
        mapped.push_back(i);
      }
      operands[i] = choose(b, takes, operands[i], frozen(b, operands[i]));
    }
    return inline_graph(b.graph(), vmap(branch, mapped, batch), operands);
  }
  const Graph batched = vmap(branch, mapped, batch);
  return add_if(
      b, any(b, takes), joined({{&takes, 1}, operands}),
      [&](GraphBuilder& inner, const Values& in) {
        return inline_graph(inner.graph(), batched,
                            with_stand_ins(inner, in[0], {in.begin() + 1, in.end()}, mapped));
      },
      [&](GraphBuilder& inner, const Values&) {
        Values unused;
        for (const Port& port : batched.output_ports()) unused.push_back(inner.full(port.type, 0));
        return unused;
      });
}

Values map_if(GraphBuilder& b, const Node& node, std::vector<int> mapped, const Size& batch) {
  const bool members_differ = std::erase(mapped, 0) != 0;
  for (int& position : mapped) --position;
  const Value condition = node.inputs[0];
  const Values operands(node.inputs.begin() + 1, node.inputs.end());
  if (members_differ) {
    const Values then = map_branch(b, *node.as<op::If>().then, condition, operands, mapped);
    return choose(b, condition, then,
                  map_branch(b, *node.as<op::If>().else_, b.apply(Op::logical_not, {condition}),
                             operands, mapped));
  }
  const auto branch = [&](const Subgraph& graph) -> BuildBody {
    return [&, graph](GraphBuilder& inner, const Values& in) {
      return inline_graph(inner.graph(), vmap(*graph, mapped, batch), in);
    };
  };
  return add_if(b, condition, operands, branch(node.as<op::If>().then),
                branch(node.as<op::If>().else_));
}

/// Runs until no member's condition holds. A member that has finished keeps its state.
Values map_while(GraphBuilder& b, const Node& node, const std::vector<int>& mapped,
                 const Size& batch) {
  const auto batched = [&](const Graph& subgraph) { return vmap(subgraph, mapped, batch); };
  const Node loop = with_subgraphs(node, batched);
  const auto& [body, condition, count] = loop.as<op::While>();
  if (count) return add_node(b.graph(), loop);
  std::vector<int> decisive = decisive_inputs(node.body());
  std::erase_if(decisive, [&](int i) { return std::ranges::count(mapped, i) == 0; });
  const auto fixed = node.inputs.begin() + std::ssize(node.types);
  return add_while(
      b, {node.inputs.begin(), fixed}, {fixed, node.inputs.end()},
      [&](GraphBuilder& inner, const Values& in) {
        return Values{any(inner, inline_graph(inner.graph(), *condition, in)[0])};
      },
      [&](GraphBuilder& inner, const Values& in) {
        const Value goes_on = inline_graph(inner.graph(), *condition, in)[0];
        return choose(
            inner, goes_on,
            inline_graph(inner.graph(), *body, with_stand_ins(inner, goes_on, in, decisive)), in);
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
    return inline_graph(inner.graph(), vmap(node.body(), mapped, batch), in);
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
      node.op == Op::for_loop ? node.as<op::For>().carried : std::ssize(node.types);
  for (int i = 0; i < state; ++i) {
    if (std::ranges::count(mapped, i) != 0) continue;
    loop.inputs[i] = with_batch(b, node.inputs[i], batch);
    all.push_back(i);
  }
  return (node.op == Op::for_loop ? map_for : map_while)(b, loop, all, batch);
}

}  // namespace turnout
