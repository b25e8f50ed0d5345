#include "base/required.h"
#include "ir/attention.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/decompose.h"
#include "passes/passes.h"

namespace turnout {
namespace {

std::vector<bool> find_contraction_operands(const Graph& graph) {
  std::vector<bool> feeds(graph.nodes().size());
  for (std::size_t i = feeds.size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    if (!is_contraction(node.op) && !(is_view(node.op) && feeds[i])) continue;
    for (const Value input : node.inputs) feeds[input.node] = true;
  }
  return feeds;
}

/// Whether `value` is all of its base, in order.
bool is_whole(const Graph& graph, Value value) {
  const Shape& shape = graph.type(value).shape;
  const std::optional<StridedView> view = strided_view(graph, value);
  return view && view->is_dense(shape) &&
         element_count(shape) == element_count(graph.type(view->base).shape);
}

/// Whether a kernel that writes the base of `value` has thereby written `value`.
bool fills_its_base(const Graph& graph, Value value) {
  const Op op = graph.node(view_base(graph, value)).op;
  return op != Op::input && op != Op::constant && op != Op::bind && is_whole(graph, value);
}

/// Whether the host finds the elements of `value` from the start of an input's buffer.
bool lies_in_order(const Graph& graph, Value value) {
  while (graph.node(value).op == Op::reshape) value = graph.node(value).inputs[0];
  return graph.node(value).op == Op::input;
}

/// A loop overwrites its state, and the host reads a condition from the start of a buffer.
Values with_own_buffers(GraphBuilder& builder, Node node) {
  const std::size_t count = node.op == Op::if_else ? 1 : node.types.size();
  for (Value& operand : std::span(node.inputs).first(count))
    operand = builder.add(Op::contiguize, {operand});
  return add_node(builder.graph(), std::move(node));
}

/// The transposition that `x` shows or repeats, if the elements of its rows lie apart.
std::optional<Value> transposition_behind(const Graph& graph, Value x) {
  while (graph.node(x).op == Op::broadcast || graph.node(x).op == Op::reshape)
    x = graph.node(x).inputs[0];
  const std::optional<StridedView> view =
      graph.node(x).op == Op::permute ? strided_view(graph, x) : std::nullopt;
  const bool is_whole =
      view && element_count(graph.type(x).shape) == element_count(graph.type(view->base).shape);
  return is_whole && typical_value(view->strides.back()) > 4 ? std::optional(x) : std::nullopt;
}

/// The transposition behind an attention's bias, if it leaves the keys far apart.
std::optional<Value> turned_bias(const Graph& graph, const Node& node) {
  if (node.op != Op::attention) return std::nullopt;
  const std::optional<Value> bias = transposition_behind(graph, node.inputs[Attention::bias]);
  return bias && required(strided_view(graph, *bias)).strides.end()[-2] != 1 ? bias : std::nullopt;
}

/// Gathers and convolutions read their first operand along its last axis. These are the views whose
/// last axis does not lie together, and which they read often enough to pay for a copy. Attention
/// reads its bias in the same way, and elementwise operations their operands.
std::set<Value> find_views_read_across(const Graph& graph) {
  constexpr int64_t least_reads = 8;
  constexpr int64_t least_width = 16;
  constexpr double least_elements = 1 << 16;  // fewer are read from the cache
  const auto elements = [&](Value x) {
    return std::max(static_cast<double>(typical_value(element_count(graph.type(x).shape))), 1.0);
  };
  std::map<Value, double> reads;
  std::set<Value> found;
  for (int32_t i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    if (const std::optional<Value> bias = turned_bias(graph, node)) found.insert(*bias);
    for (const Value operand : is_scalar(node.op) ? node.inputs : Values{}) {
      const std::optional<Value> x = transposition_behind(graph, operand);
      if (!x || elements(*x) < least_elements) continue;
      reads[*x] += elements(operand) / elements(*x);
      if (reads[*x] >= least_reads) found.insert(*x);
    }
    if ((node.op != Op::gather && node.op != Op::conv) || sums_over_pixels(graph, node)) continue;
    const Value x = node.inputs[0];
    const auto& [dtype, shape] = graph.type(x);
    const bool fills_vectors = typical_value(shape.back()) >= least_width ||
                               (is_half(dtype) && shape.back().divisible_by(8));
    if (!is_view(graph.node(x).op) || !is_real(dtype) || !fills_vectors) continue;
    const std::optional<StridedView> view = strided_view(graph, x);
    if (!view || view->strides.back() == 1 || elements(x) > elements(view->base)) continue;
    double places = 1;
    if (node.op == Op::conv) {
      const Shape& weights = graph.type(node.inputs[1]).shape;
      places = static_cast<double>(
                   typical_value(element_count(Shape(weights.begin() + 1, weights.end() - 2)))) *
               static_cast<double>(typical_value(shape.back())) /
               std::max(static_cast<double>(typical_value(node.type().shape.back())), 1.0);
    } else if (node.axis() + std::ssize(node.inputs) - 1 == std::ssize(shape)) {
      continue;  // the last axis is indexed too
    }
    reads[x] += places * elements({i}) / elements(x);
    if (reads[x] >= least_reads) found.insert(x);
  }
  return found;
}

/// `x` with the elements of `axis` side by side.
Value lying_along(GraphBuilder& b, Value x, int64_t axis) {
  const std::optional<StridedView> view = strided_view(b.graph(), x);
  if (view && view->strides[axis] == 1) return x;
  return b.move_axis(b.add(Op::contiguize, {b.move_axis(x, axis, -1)}), -1, axis);
}

}  // namespace

Graph materialize_views(const Graph& graph) {
  const std::vector<bool> feeds = find_contraction_operands(graph);
  const std::set<Value> read_across = find_views_read_across(graph);
  const auto keep_strided = [&](GraphBuilder& builder, Node node,
                                int position) -> std::optional<Values> {
    if (is_control(node)) return with_own_buffers(builder, std::move(node));
    if (is_opaque(node.op)) {
      for (Value& operand : node.inputs) {
        if (!is_whole(builder.graph(), operand)) operand = builder.add(Op::contiguize, {operand});
      }
      return add_node(builder.graph(), std::move(node));
    }
    if (node.op == Op::bind && !lies_in_order(builder.graph(), node.inputs[0])) {
      node.inputs[0] = builder.add(Op::contiguize, node.inputs);
      return add_node(builder.graph(), std::move(node));
    }
    // A scatter can work in place once what it takes from its own target is set aside.
    if (node.op == Op::scatter && node.inputs[1] != node.inputs[0] &&
        view_base(builder.graph(), node.inputs[1]) == node.inputs[0]) {
      node.inputs[1] = builder.add(Op::contiguize, {node.inputs[1]});
      return add_node(builder.graph(), std::move(node));
    }
    if (sums_over_pixels(builder.graph(), node)) {
      node.inputs = {lying_along(builder, node.inputs[0], 0),
                     lying_along(builder, node.inputs[1], builder.rank(node.inputs[1]) - 1)};
      return add_node(builder.graph(), std::move(node));
    }
    if (read_across.contains({position}))
      return Values{builder.add(Op::contiguize, {builder.graph().add(std::move(node))})};
    if (!is_view(node.op) || !feeds[position]) return std::nullopt;
    Graph& result = builder.graph();
    if (const Value view = result.add(node); strided_view(result, view)) return Values{view};
    node.inputs[0] = builder.add(Op::contiguize, node.inputs);
    return Values{result.add(std::move(node))};
  };
  std::set<Value> taken;
  const auto give_buffer = [&](GraphBuilder& builder, Value output) {
    const Graph& result = builder.graph();
    if (fills_its_base(result, output) && taken.insert(view_base(result, output)).second)
      return output;
    return builder.add(Op::contiguize, {output});
  };
  return rewrite(graph, keep_strided, give_buffer);
}

}  // namespace turnout
