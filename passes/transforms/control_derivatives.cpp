#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/transforms/control.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

using Positions = std::vector<int>;

/// Those among the first `count` of `types` that are floats, real or complex.
Positions floats_of(const std::vector<TensorType>& types, std::size_t count) {
  Positions positions;
  for (int i = 0; i < static_cast<int>(count); ++i) {
    if (is_inexact(types[i].dtype)) positions.push_back(i);
  }
  return positions;
}

/// Those of `positions` from `first` on, `count` wide.
Positions within(Positions positions, std::size_t first, std::size_t count = INT32_MAX) {
  std::erase_if(positions, [&](std::size_t i) { return i < first || i >= first + count; });
  return positions;
}

Positions followed_by(Positions first, const Positions& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values or_zeros(GraphBuilder& b, const Changes& changes, const Positions& positions,
                const std::vector<TensorType>& types) {
  Values values;
  for (const int i : positions)
    values.push_back(changes.contains(i) ? changes.at(i) : b.full(types[i], 0));
  return values;
}

Changes by_position(const Positions& positions, std::span<const Value> values) {
  Changes changes;
  for (const int i : positions) changes.emplace(i, values[changes.size()]);
  return changes;
}

/// Cuts `values` into lists of these lengths, and one of the rest.
std::vector<Values> cut(const Values& values, std::initializer_list<std::size_t> lengths) {
  std::vector<Values> lists;
  auto next = values.begin();
  for (const std::size_t length : lengths) {
    const auto first = std::exchange(next, next + static_cast<std::ptrdiff_t>(length));
    lists.emplace_back(first, next);
  }
  lists.emplace_back(next, values.end());
  return lists;
}

/// An `if` whose branches give only what `transform` adds to them.
Values derive_branches(GraphBuilder& b, const Node& node,
                       Graph (*transform)(const Graph&, const Positions&), Positions operands,
                       const Values& changes) {
  for (int& position : operands) --position;  // past the condition
  const auto branch = [&](const Subgraph& graph) -> BuildBody {
    return [&, graph](GraphBuilder& inner, const Values& in) {
      return cut(inline_graph(inner.graph(), transform(*graph, operands), in),
                 {node.types.size()})[1];
    };
  };
  return add_if(b, node.inputs[0], joined({std::span(node.inputs).subspan(1), changes}),
                branch(node.as<op::If>().then), branch(node.as<op::If>().else_));
}

Changes push_through_while(GraphBuilder& b, const Node& node, const Positions& state,
                           const Values& of_state, const Positions& fixed, const Values& of_fixed) {
  const std::vector<Values> own = cut(node.inputs, {node.types.size()});
  const auto parts = [&](const Values& in) {
    return cut(in, {own[0].size(), state.size(), own[1].size()});
  };
  Node loop = node;
  loop.inputs = joined({own[0], of_state, own[1], of_fixed});
  const std::vector<TensorType> types = types_of(b.graph(), loop.inputs);
  auto& attributes = loop.as<op::While>();
  attributes.body = make_subgraph(types, [&](GraphBuilder& inner, const Values& in) {
    const std::vector<Values> part = parts(in);
    return inline_graph(inner.graph(), jvp(node.body(), followed_by(state, fixed)),
                        joined({part[0], part[2], part[1], part[3]}));
  });
  if (attributes.condition) {
    attributes.condition = make_subgraph(types, [&](GraphBuilder& inner, const Values& in) {
      const std::vector<Values> part = parts(in);
      return inline_graph(inner.graph(), *node.as<op::While>().condition,
                          joined({part[0], part[2]}));
    });
  }
  return by_position(state, cut(add_node(b.graph(), std::move(loop)), {own[0].size()})[1]);
}

/// `body` with its first `carried` inputs and outputs in their compute type, and likewise what
/// leads from those to these element by element. A cotangent that the carry sums then stays in f32.
Graph with_wide_carry(const Graph& body, std::size_t carried) {
  const auto wide = [](GraphBuilder& b, Value x) {
    return defers_rounding(b.graph().node(x)) ? b.graph().node(x).inputs[0] : b.widen(x);
  };
  const auto rule = [&](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    const auto is_wide = [&](Value x) { return defers_rounding(b.graph().node(x)); };
    if (node.op == Op::cast && node.type().dtype == DType::f32 && is_wide(node.inputs[0]))
      return Values{wide(b, node.inputs[0])};
    const bool is_carried = node.op == Op::input && b.graph().inputs().size() < carried;
    const bool passes_on = (is_scalar(node.op) && node.op != Op::cast && node.op != Op::bitcast) ||
                           is_view(node.op) || node.op == Op::concat || node.op == Op::scatter;
    if (!(is_carried || (passes_on && std::ranges::any_of(node.inputs, is_wide))) ||
        !is_half(node.type().dtype))
      return std::nullopt;
    for (Value& input : node.inputs) input = wide(b, input);
    const DType half = std::exchange(node.types[0].dtype, DType::f32);
    return Values{b.narrow(b.graph().add(std::move(node)), half)};
  };
  std::size_t outputs = 0;
  return rewrite(body, rule, [&](GraphBuilder& b, Value output) {
    return outputs++ < carried && is_half(b.dtype(output)) ? wide(b, output) : output;
  });
}

Values widened(GraphBuilder& b, Values values, std::size_t count) {
  for (Value& x : std::span(values).first(count)) x = is_half(b.dtype(x)) ? b.widen(x) : x;
  return values;
}

/// The nodes of `body` that only rearrange a fixed operand, each with its copy outside the loop.
/// As operands they have sums of their own, to which a pass adds just the elements that it read.
std::map<int, Value> hoist_views(GraphBuilder& b, const Graph& body, const Values& fixed) {
  std::map<int, Value> outside;
  for (std::size_t i = 0; i < fixed.size(); ++i)
    outside[std::span(body.inputs()).last(fixed.size())[i].node] = fixed[i];
  std::map<int, Value> hoisted;
  // The sizes of a view after a `bind` may change from pass to pass.
  for (int i = fixed.empty() ? INT32_MAX : body.inputs().back().node + 1;
       i < std::ssize(body.nodes()) && body.nodes()[i].op != Op::bind; ++i) {
    Node node = body.nodes()[i];
    if ((node.op != Op::reshape && node.op != Op::permute && node.op != Op::slice) ||
        !is_inexact(node.type().dtype) || !outside.contains(node.inputs[0].node))
      continue;
    node.inputs = {outside.at(node.inputs[0].node)};
    hoisted[i] = outside[i] = b.graph().add(std::move(node));
  }
  return hoisted;
}

}  // namespace

Changes push_through_control(GraphBuilder& b, const Node& node, const Changes& tangents) {
  const std::vector<TensorType> types = types_of(b.graph(), node.inputs);
  const Positions results = floats_of(node.types, node.types.size());
  const auto tangents_of = [&](const Positions& operands) {
    return or_zeros(b, tangents, operands, types);
  };
  Positions given;
  for (const auto& entry : tangents) given.push_back(static_cast<int>(entry.first));
  if (node.op == Op::if_else)
    return by_position(results, derive_branches(b, node, jvp, given, tangents_of(given)));
  if (node.op == Op::while_loop) {
    const Positions fixed = within(given, node.types.size());
    const Values of_state = tangents_of(results);
    return push_through_while(b, node, results, of_state, fixed, tangents_of(fixed));
  }

  const ForLoop own = ForLoop::of(node);
  const Positions carry = floats_of(types, own.carry.size());
  const Positions sequences = within(given, own.carry.size(), own.sequences.size());
  const Positions fixed = within(given, own.carry.size() + own.sequences.size());
  const ForLoop loop{own.count, joined({own.carry, tangents_of(carry)}),
                     joined({own.sequences, tangents_of(sequences)}),
                     joined({own.fixed, tangents_of(fixed)}), own.reverse};
  const Values all = add_for(b, loop, [&](GraphBuilder& inner, const Values& in) {
    const std::vector<Values> part = cut(in, {own.carry.size(), carry.size(), own.sequences.size(),
                                              sequences.size(), own.fixed.size()});
    const Graph body = jvp(node.body(), followed_by(followed_by(carry, sequences), fixed));
    const std::vector<Values> given_back =
        cut(inline_graph(inner.graph(), body,
                         joined({part[0], part[2], part[4], part[1], part[3], part[5]})),
            {own.carry.size(), node.types.size() - own.carry.size()});
    return joined({given_back[0], given_back[2]});
  });
  return by_position(results, std::span(all).subspan(own.carry.size()));
}

Graph record_carries(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (node.op != Op::for_loop) return std::nullopt;
    ForLoop loop = ForLoop::of(node);
    const Graph& body = node.body();
    const std::map<int, Value> hoisted = hoist_views(b, body, loop.fixed);
    for (const auto& entry : hoisted) loop.fixed.push_back(entry.second);
    // Each hoisted view becomes an input, and these follow the body's own.
    const Graph opened = rewrite(body, [&](GraphBuilder& inner, const Node& view, int position) {
      return hoisted.contains(position) ? std::optional(Values{inner.input("", view.type())})
                                        : std::nullopt;
    });
    return add_for(b, loop, [&](GraphBuilder& inner, const Values& in) {
      return joined(
          {inline_graph(inner.graph(), opened, in), std::span(in).first(loop.carry.size())});
    });
  });
}

Changes pull_through_branches(GraphBuilder& b, const Node& node, const Changes& cotangents,
                              const std::vector<int>& wanted) {
  const Values given =
      or_zeros(b, cotangents, floats_of(node.types, node.types.size()), node.types);
  return by_position(wanted, derive_branches(b, node, vjp, wanted, given));
}

/// The loop backward over the recorded carries. It carries the cotangents of the carry, and `sums`.
Changes pull_through_loop(GraphBuilder& b, const Node& node, const Values& results,
                          const Changes& cotangents, const Positions& wanted, Changes& sums) {
  const ForLoop forward = ForLoop::of(node);
  const std::size_t carried = forward.carry.size();
  const std::vector<TensorType> types = types_of(b.graph(), node.inputs);
  const Positions carry = floats_of(types, carried);
  const Positions sequences = within(wanted, carried, forward.sequences.size());
  const Positions fixed = within(wanted, carried + forward.sequences.size());
  const Positions stacked = within(floats_of(node.types, results.size()), carried);
  const Positions wrt = followed_by(carry, sequences);

  const Values of_carry = or_zeros(b, cotangents, carry, node.types);
  const Values so_far = or_zeros(b, sums, fixed, types);
  const Values of_stacked = or_zeros(b, cotangents, stacked, node.types);
  const ForLoop backward{forward.count,
                         widened(b, joined({of_carry, so_far}), carry.size() + fixed.size()),
                         joined({std::span(results).last(carried), forward.sequences, of_stacked}),
                         forward.fixed, !forward.reverse};
  const Graph step = vjp_into_sums(with_wide_carry(node.body(), carried), wrt, fixed);
  const std::vector<Values> last = cut(
      add_for(b, backward,
              [&](GraphBuilder& inner, const Values& in) {
                const std::vector<Values> part =
                    cut(in, {carry.size(), fixed.size(), carried + forward.sequences.size(),
                             stacked.size()});
                const Values operands =
                    joined({widened(inner, part[2], carried), part[4], part[0], part[3], part[1]});
                const std::vector<Values> next =
                    cut(inline_graph(inner.graph(), step, operands),
                        {results.size(), carry.size(), sequences.size()});
                return joined({next[1], next[3], next[2]});
              }),
      {carry.size(), fixed.size()});
  sums = by_position(fixed, last[1]);
  Changes found = by_position(wrt, joined({last[0], last[2]}));
  for (auto& [position, cotangent] : found) cotangent = b.narrow(cotangent, types[position].dtype);
  return found;
}

}  // namespace turnout
