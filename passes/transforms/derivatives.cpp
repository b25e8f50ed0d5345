// Most operations are linear in each operand: the operation itself pushes a tangent forward, and
// its transpose pulls a cotangent back. This file has the others.
#include "passes/transforms/derivatives.h"

#include "base/error.h"
#include "ir/matrices.h"
#include "ir/views.h"
#include "passes/attention.h"
#include "passes/sorting.h"
#include "passes/transforms/matrix_derivatives.h"
#include "passes/transforms/pool_derivatives.h"
#include "passes/transforms/product_derivatives.h"

namespace turnout {
namespace {

using enum Op;

Op combine_of(const Node& node) { return node.combine().value_or(add); }

Value where(GraphBuilder& b, Value condition, Value x, double otherwise) {
  return b.apply(select, {condition, x, b.scalar(b.dtype(x), otherwise)});
}

/// If `x` is a product with a factor that is the same throughout `axes`, the rest and that factor.
std::optional<std::pair<Value, Value>> without_uniform_factor(const Graph& graph, Value x,
                                                              const Extents& axes) {
  const Node& node = graph.node(x);
  for (int side = 0; node.op == multiply && side < 2; ++side) {
    const std::optional<StridedView> view = strided_view(graph, node.inputs[side]);
    if (view && std::ranges::all_of(axes, [&](int64_t axis) { return view->strides[axis] == 0; }))
      return std::pair(node.inputs[1 - side], node.inputs[side]);
  }
  return std::nullopt;
}

/// The Jacobians of softmax and layer norm are symmetric, so this serves both directions.
Value through_norm(GraphBuilder& b, const Node& node, Value output, Value change) {
  const Extents& axes = node.axes();
  const DType dtype = b.dtype(output);
  // Without a batch norm's gain, the two sums below are the gradients of its gain and bias too.
  if (const auto parts = without_uniform_factor(b.graph(), change, axes))
    return b.apply(multiply, {through_norm(b, node, output, parts->first), parts->second});
  const Value y = b.cast(output, compute_type(dtype));
  const Value d = b.cast(change, compute_type(dtype));
  const Value along = b.apply(multiply, {d, y});
  if (node.op == softmax)
    return b.cast(b.apply(multiply, {y, b.apply(subtract, {d, b.reduce(add, along, axes)})}),
                  dtype);
  const Value x = b.cast(node.inputs[0], compute_type(dtype));
  const Value centred = b.apply(subtract, {x, b.mean(x, axes)});
  const Value variance = b.mean(b.apply(multiply, {centred, centred}), axes);
  const Value deviation = b.apply(sqrt, {b.apply(add, variance, node.as<op::LayerNorm>().epsilon)});
  const Value level = b.apply(subtract, {d, b.mean(d, axes)});
  const Value across = b.apply(subtract, {level, b.apply(multiply, {y, b.mean(along, axes)})});
  const Value factor = b.apply(divide, {b.scalar(b.dtype(x), 1), deviation});
  return b.cast(b.apply(multiply, {across, factor}), dtype);
}

/// The partial derivative of a reduction by each element, in the compute type.
Value reduction_weights(GraphBuilder& b, const Node& node, Value y) {
  const Value x = node.inputs[0];
  const Extents& axes = node.axes();
  if (combine_of(node) == multiply) return product_of_others(b, b.widen(x), axes);
  const Value hits = b.cast(b.apply(equal, {x, y}), compute_type(b.dtype(x)));
  return b.apply(divide, {hits, b.reduce(add, hits, axes)});  // a tie shares
}

/// For a scatter by minimum or maximum. All that equal an element of the result share it.
Value through_extremes(GraphBuilder& b, const Node& node, Value y, std::size_t i, Value change,
                       bool forward) {
  const Values indices(node.inputs.begin() + 2, node.inputs.end());
  const auto picked = [&](Value x) { return b.gather(x, indices, node.axis()); };
  const auto added = [&](Value x, Value updates) {
    return b.scatter(x, updates, indices, node.axis(), add);
  };
  const Value d = b.widen(change);
  const Value stays = b.apply(equal, {node.inputs[0], y});
  const Value wins = b.apply(equal, {node.inputs[1], picked(y)});
  const Value ties =
      b.apply(maximum, added(b.cast(stays, b.dtype(d)), b.cast(wins, b.dtype(d))), 1);
  const auto shared = [&](Value x) { return b.apply(divide, {x, ties}); };
  if (i == 0) return b.narrow(where(b, stays, shared(d), 0), b.dtype(y));
  return b.narrow(forward ? shared(added(b.full(b.graph().type(ties), 0), where(b, wins, d, 0)))
                          : where(b, wins, picked(shared(d)), 0),
                  b.dtype(y));
}

/// A running extreme is a gather, from the latest element that equals it.
Node as_gather(GraphBuilder& b, const Node& node, Value y) {
  const Shape shape = b.shape(y);
  const int64_t axis = node.axis();
  Values indices;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    Shape line(shape.size(), 1);
    line[i] = shape[i];
    indices.push_back(b.reshape(b.iota(shape[i]), line));
  }
  indices[axis] =
      b.scan(maximum, where(b, b.apply(equal, {node.inputs[0], y}), indices[axis], 0), axis);
  return b.graph().node(b.gather(node.inputs[0], indices, 0));
}

/// `node` with `tangent` for operand `i`, and zero for all that it merely adds in.
Value apply_linear(GraphBuilder& b, Node node, std::size_t i, Value tangent) {
  const std::size_t summed = node.op == scatter ? 2 : 0;
  for (std::size_t other = 0; other < summed; ++other)
    node.inputs[other] = b.full(b.graph().type(node.inputs[other]), 0);
  if (node.op == pad) node.as<op::Pad>().value = identity_of(add, node.type().dtype);
  node.inputs[i] = tangent;
  return b.graph().add(std::move(node));
}

std::optional<Value> through(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                             Value change, bool forward) {
  const auto linear = [&](const Node& op) {
    return forward ? apply_linear(b, op, i, change) : transpose(b, op, i, change);
  };
  if (is_scalar(node.op) && node.op != cast && node.type().dtype != b.dtype(node.inputs[i]))
    return through_parts(b, node, y, i, change, forward);
  if (is_scalar(node.op) && node.op != cast) return scale_by_partial(b, node, y, i, change);
  if (node.op == softmax || node.op == layer_norm) return through_norm(b, node, y, change);

  if (node.op == attention)
    return pull_through_attention(b, node, y, logsumexp_of(b, node), i, change);
  if (node.op == pool) return pull_through_pool(b, node, y, change);
  if (is_matrix_operation(node.op)) return through_matrices(b, node, y, i, change, forward);
  if (node.op == custom) {
    fail(ErrorCode::unsupported, "{} has no derivative; give it one with custom_vjp or custom_jvp",
         node.as<op::Custom>().operation);
  }
  if (node.op == fft) return apply_linear(b, node, i, change);  // its matrix is symmetric
  if (node.op == sort) {
    const Value order = sorted_order(b, node.inputs[0]);
    return take_along_rows(b, change, forward ? order : sorted_order(b, order));
  }
  const Op combine = combine_of(node);
  if (node.op == scan && (combine == multiply || node.inputs.size() == 2))
    return through_recurrence(b, node, y, i, change, forward);
  if (combine == add) return linear(node);
  if (node.op == reduce) {
    const Value weights = reduction_weights(b, node, y);
    const Value weighted = b.apply(multiply, {b.widen(change), weights});
    return b.narrow(forward ? b.reduce(add, weighted, node.axes()) : weighted, b.dtype(y));
  }
  if (node.op == scatter && combine != multiply)
    return through_extremes(b, node, y, i, change, forward);
  if (node.op != scan)
    fail(ErrorCode::unsupported, "{} by {} has no derivative", info(node.op).name,
         info(combine).name);
  return linear(as_gather(b, node, y));
}

}  // namespace

std::optional<Value> push_forward(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                  Value tangent) {
  return through(b, node, y, i, tangent, true);
}

std::optional<Value> pull_back(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                               Value cotangent) {
  return through(b, node, y, i, cotangent, false);
}

}  // namespace turnout
