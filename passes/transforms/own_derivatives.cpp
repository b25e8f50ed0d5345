#include "passes/transforms/own_derivatives.h"

#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

using op::Gives;

/// Where each kind of operand begins. The results come first.
struct Layout {
  explicit Layout(const Node& node)
      : arguments(node.as<op::Derivative>().results),
        closure(arguments + node.as<op::Derivative>().arguments),
        saved(node.inputs.size() - node.as<op::Derivative>().saved) {}

  std::size_t arguments, closure, saved;
};

Values saved_by(const Node& node) {
  return joined({std::span(node.inputs).subspan(Layout(node).saved)});
}

/// The cotangents of the inputs of `function` at `wrt`. An output without a cotangent is left out,
/// since a zero times an infinite slope would be NaN.
Values pull(GraphBuilder& b, const Graph& function, const std::vector<int>& wrt, Values inputs,
            const Changes& cotangents) {
  const Subgraph part = make_subgraph(
      types_of(function, function.inputs()), [&](GraphBuilder& inner, const Values& in) {
        const Values all = inline_graph(inner.graph(), function, in);
        Values chosen;
        for (const auto& entry : cotangents) chosen.push_back(all[entry.first]);
        return chosen;
      });
  for (const auto& entry : cotangents) inputs.push_back(entry.second);
  const Values all = inline_graph(b.graph(), vjp(*part, wrt), inputs);
  return {all.end() - std::ssize(wrt), all.end()};
}

/// The rule, or its transpose if that is what gives the `wanted` kind of change.
Values apply_rule(GraphBuilder& b, const Node& node, const Changes& changes, Gives wanted) {
  const Graph& rule = *node.as<op::Derivative>().rule;
  Values inputs = saved_by(node);
  if (node.as<op::Derivative>().gives != wanted) return apply_transpose(b, rule, inputs, changes);
  for (std::size_t i = 0; inputs.size() < rule.inputs().size(); ++i) {
    inputs.push_back(changes.contains(i) ? changes.at(i)
                                         : b.full(rule.type(rule.inputs()[inputs.size()]), 0));
  }
  return inline_graph(b.graph(), rule, inputs);
}

void expect_argument(const Node& node, std::size_t operand) {
  if (operand < Layout(node).closure) return;
  fail(ErrorCode::invalid_argument,
       "a function with a derivative of its own reads a differentiated tensor that is not among "
       "its arguments; pass it as one, or apply stop_gradient to it");
}

/// True, but no pass can tell, and no kernel before `awaited` are computed.
Value true_after(GraphBuilder& b, const Values& awaited) {
  Value flag = b.scalar(DType::boolean, 0);
  for (Value x : awaited) {
    Extents axes;
    while (std::ssize(axes) < b.rank(x)) {
      const int64_t axis = axes.emplace_back(std::ssize(axes));
      x = b.slice(x, axis, 0, min(b.shape(x)[axis], 1));
    }
    Value own = b.apply(Op::equal, {x, x});
    if (element_count(b.shape(own)) != 1) own = b.reduce(Op::maximum, own, axes);
    flag = b.apply(Op::logical_or, {flag, b.reshape(own, {})});
  }
  return b.apply(Op::logical_or, {flag, b.apply(Op::logical_not, {flag})});
}

/// Copies of the saved operands. What follows from them is neither shared with the first
/// computation nor done early, either of which would keep it in memory.
Values held_back(GraphBuilder& b, Values saved, const Values& awaited) {
  const Value is_time = true_after(b, awaited);
  for (Value& x : saved) {
    if (is_quantized(b.dtype(x)) || (b.rank(x) == 0 && is_inexact(b.dtype(x)))) continue;
    x = b.apply(Op::select, {is_time, x, b.scalar(b.dtype(x), 0)});
  }
  return saved;
}

}  // namespace

Values apply_transpose(GraphBuilder& b, const Graph& rule, const Values& fixed,
                       const Changes& cotangents) {
  Values inputs = fixed;
  std::vector<int> linear;
  for (const Value input : std::span(rule.inputs()).subspan(fixed.size())) {
    linear.push_back(static_cast<int>(inputs.size()));
    inputs.push_back(b.full(rule.type(input), 0));
  }
  return pull(b, rule, linear, std::move(inputs), cotangents);
}

bool is_differentiated(const Node& node, std::size_t i) {
  const Layout at(node);
  if (node.as<op::Derivative>().gives == Gives::results) return i < at.arguments;
  return i >= at.arguments && i < at.saved;
}

Changes push_through_rule(GraphBuilder& b, const Node& node, const Changes& tangents) {
  const bool recomputes = node.as<op::Derivative>().gives == Gives::results;
  Changes own;
  for (const auto& [i, tangent] : tangents) {
    if (!is_differentiated(node, i)) continue;
    expect_argument(node, i);
    own[recomputes ? i : i - Layout(node).arguments] = tangent;
  }
  if (recomputes || own.empty()) return own;
  Changes found;
  for (const Value tangent : apply_rule(b, node, own, Gives::tangents))
    found.emplace(found.size(), tangent);
  return found;
}

Changes pull_through_rule(GraphBuilder& b, const Node& node, const Changes& cotangents,
                          const std::vector<int>& wanted, const Values& earlier) {
  const Layout at(node);
  Changes found;
  if (node.as<op::Derivative>().gives != Gives::results) {
    const Values all = apply_rule(b, node, cotangents, Gives::cotangents);
    for (const std::size_t i : wanted) {
      if (!is_differentiated(node, i)) continue;
      expect_argument(node, i);
      found[i] = all[i - at.arguments];
    }
    return found;
  }
  std::vector<int> wrt;
  for (const std::size_t i : wanted) {
    if (i >= at.saved) wrt.push_back(static_cast<int>(i - at.saved));
  }
  // A cotangent may be a constant, so the first to be computed again waits for its own result.
  Values awaited = earlier.empty() ? Values{node.inputs[cotangents.begin()->first]} : earlier;
  for (const auto& entry : cotangents) awaited.push_back(entry.second);
  const Values pulled = pull(b, *node.as<op::Derivative>().rule, wrt,
                             held_back(b, saved_by(node), awaited), cotangents);
  for (std::size_t i = 0; i < wrt.size(); ++i) found[at.saved + wrt[i]] = pulled[i];
  return found;
}

Values map_rule(GraphBuilder& b, Node node, const std::vector<int>& mapped, const Size& batch) {
  const Layout at(node);
  for (std::size_t i = 0; i < at.closure; ++i) {
    if (std::ranges::count(mapped, i) != 0) continue;
    Shape shape = b.shape(node.inputs[i]);
    shape.insert(shape.begin(), batch);
    node.inputs[i] = b.broadcast_to(node.inputs[i], shape);
  }
  Subgraph& rule = node.as<op::Derivative>().rule;
  std::vector<int> batched;
  for (std::size_t i = 0; i < rule->inputs().size(); ++i) {
    const bool is_change = at.saved + i >= node.inputs.size();
    if (is_change || std::ranges::count(mapped, at.saved + i) != 0)
      batched.push_back(static_cast<int>(i));
  }
  rule = std::make_shared<const Graph>(vmap(*rule, batched, batch));
  return add_node(b.graph(), std::move(node));
}

}  // namespace turnout
