#include "passes/decompose.h"

#include <numeric>

#include "base/required.h"
#include "ir/attention.h"
#include "ir/constants.h"
#include "ir/rewrite.h"
#include "passes/attention.h"
#include "passes/fourier.h"
#include "passes/matrices.h"
#include "passes/passes.h"
#include "passes/sorting.h"

namespace turnout {
namespace {

Extents axis_range(int64_t first, int64_t count) {
  Extents axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value reciprocal(GraphBuilder& b, Value x) {
  return b.apply(Op::divide, {b.scalar(b.dtype(x), 1), x});
}

Value softmax(GraphBuilder& b, Value x, const Extents& axes) {
  const Value powers =
      b.apply(Op::exp, {b.apply(Op::subtract, {x, b.reduce(Op::maximum, x, axes)})});
  return b.apply(Op::multiply, {powers, reciprocal(b, b.reduce(Op::add, powers, axes))});
}

/// In two passes, since mean(x^2) - mean(x)^2 cancels for large values.
Value layer_norm(GraphBuilder& b, Value x, const Extents& axes, double epsilon) {
  const Value centred = b.apply(Op::subtract, {x, b.mean(x, axes)});
  const Value variance = b.mean(b.apply(Op::multiply, {centred, centred}), axes);
  return b.apply(
      Op::multiply,
      {centred, reciprocal(b, b.apply(Op::sqrt, {b.apply(Op::add, variance, epsilon)}))});
}

/// [batch, places..., window..., channels]
Value windows(GraphBuilder& b, const Node& node, const Shape& window, Op combine) {
  const auto& [strides, dilations, before, after] = node.sliding();
  const auto on_all_axes = [](Shape padding) {
    padding.insert(padding.begin(), 0);
    padding.emplace_back(0);
    return padding;
  };
  const Value padded = b.pad(node.inputs[0], on_all_axes(before), on_all_axes(after),
                             identity_of(combine, b.dtype(node.inputs[0])));
  const Value view =
      b.add(Op::window, {padded},
            op::Window{axis_range(1, std::ssize(window)), window, strides, dilations});
  return b.move_axis(view, node.type().rank() - 1, -1);
}

Value reduce_windows(GraphBuilder& b, const Node& node, Op combine, Value elements) {
  const Extents axes = axis_range(node.type().rank() - 1, node.type().rank() - 2);
  return b.squeeze(b.reduce(combine, elements, axes), axes);
}

/// Narrow groups leave no matrix to tile, and vectors do better across the channels.
Value direct_conv(GraphBuilder& b, const Node& node) {
  const Shape weights = b.shape(node.inputs[1]);
  const DType dtype = node.type().dtype;
  const Size& groups = weights.front();
  const Size& inputs = weights.end()[-2];
  const Size channels = groups * weights.back();
  const auto ending_in = [&](Value x, std::size_t replaced, const Shape& last) {
    Shape shape = b.shape(x);
    shape.resize(shape.size() - replaced);
    shape.insert(shape.end(), last.begin(), last.end());
    return shape;
  };
  // Both end in the window, an input of the group, and the channel of the result.
  Value taps = b.move_axis(node.inputs[1], 0, -2);
  taps = b.reshape(taps, ending_in(taps, 2, {channels}));
  if (!is_constant(b.graph(), node.inputs[1])) taps = b.add(Op::contiguize, {taps});
  Value x = windows_of(b, node);
  x = b.move_axis(b.reshape(x, ending_in(x, 1, {groups, inputs, 1})), -2, -3);
  x = b.broadcast_to(x, ending_in(x, 1, {weights.back()}));
  x = b.reshape(x, ending_in(x, 2, {channels}));
  const Value products = b.apply(Op::multiply, {b.cast(x, dtype), b.cast(taps, dtype)});
  const int64_t rank = node.type().rank();
  // The input may spell its channels as a symbol.
  return b.reshape(b.reduce(Op::add, products, axis_range(rank - 1, rank - 1)), node.type().shape);
}

/// Four real products. Three would do, at the price of cancellation. An operand that was cast from
/// a real type needs only two.
Value complex_matmul(GraphBuilder& b, Value left, Value right) {
  const DType part = part_type(b.dtype(left));
  const auto parts_of = [&](Value z) -> Values {
    const Node node = b.graph().node(z);
    if (node.op == Op::cast && is_real(b.dtype(node.inputs[0])))
      return {b.cast(node.inputs[0], part)};
    return {b.add(Op::real, {z}), b.add(Op::imag, {z})};
  };
  const Values x = parts_of(left);
  const Values y = parts_of(right);
  const auto times = [&](Value p, Value q) { return b.add(Op::matmul, {p, q}); };
  const Value reals = times(x[0], y[0]);
  if (x.size() == 1 && y.size() == 1) return b.cast(reals, b.dtype(left));
  if (x.size() != y.size()) return b.add(Op::complex, {reals, times(x.back(), y.back())});
  return b.add(Op::complex, {b.add(Op::subtract, {reals, times(x[1], y[1])}),
                             b.add(Op::add, {times(x[0], y[1]), times(x[1], y[0])})});
}

/// A kernel reduces each part by itself, which suits a sum. Only a scan carries both together.
Value complex_product(GraphBuilder& b, Value x, const Extents& axes) {
  for (const int64_t axis : axes) {
    const Size length = b.shape(x)[axis];
    const Shape none(b.rank(x), 0);
    Shape before = none;
    before[axis] = 1 - is_positive(length);  // an empty product is 1
    x = b.scan(Op::multiply, b.pad(x, before, none, identity_of(Op::multiply, b.dtype(x))), axis);
    x = b.slice(x, axis, length + before[axis] - 1, 1);
  }
  return x;
}

std::optional<Values> spelled(GraphBuilder& builder, const Node& node, int /*position*/) {
  if (std::optional<Values> factors = factor_small_matrices(builder, node)) return factors;
  const std::optional<Value> value = spell_out(builder, node);
  return value ? std::optional(Values{*value}) : std::nullopt;
}

}  // namespace

Value windows_of(GraphBuilder& b, const Node& node) {
  if (node.op == Op::pool)
    return windows(b, node, node.as<op::Pool>().window, required(node.combine()));
  const Shape weights = b.shape(node.inputs[1]);
  return windows(b, node, {weights.begin() + 1, weights.end() - 2}, Op::add);
}

std::optional<Value> spell_out(GraphBuilder& b, const Node& node) {
  const DType dtype = node.type().dtype;
  const auto wide = [&] { return b.cast(node.inputs[0], compute_type(dtype)); };
  switch (node.op) {
    case Op::softmax: return b.cast(softmax(b, wide(), node.axes()), dtype);
    case Op::layer_norm:
      return b.cast(layer_norm(b, wide(), node.axes(), node.as<op::LayerNorm>().epsilon), dtype);
    case Op::attention:
    case Op::attention_gradient:
      if (Attention(b.graph(), node).is_tiled()) return std::nullopt;
      return spell_attention(b, node);
    case Op::sort:
      if (dtype == DType::u32 || dtype == DType::u64) return std::nullopt;
      return sort_as_unsigned(b, node.inputs[0]);
    case Op::fft: return fft_as_convolution(b, node);
    case Op::solve: return spell_solve(b, node);
    case Op::determinant: return spell_determinant(b, node);
    case Op::pool: return reduce_windows(b, node, required(node.combine()), windows_of(b, node));
    case Op::conv:
      if (!is_depthwise(b.shape(node.inputs[1]))) return std::nullopt;
      return direct_conv(b, node);
    case Op::matmul:
      if (!is_complex(dtype)) return std::nullopt;
      return complex_matmul(b, node.inputs[0], node.inputs[1]);
    case Op::reduce:
      if (!is_complex(dtype) || node.combine() != Op::multiply) return std::nullopt;
      return complex_product(b, node.inputs[0], node.axes());
    default: return std::nullopt;
  }
}

bool has_compact_window(const Graph& graph, const Node& node) {
  constexpr int64_t widest = 32;
  if (node.op != Op::conv || node.type().rank() > 4) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  const Sliding& sliding = node.sliding();
  for (std::size_t axis = 0; axis < sliding.strides.size(); ++axis) {
    const Shape numbers = {weights[axis + 1], sliding.dilations[axis], sliding.strides[axis]};
    if (!is_static(numbers) || ((numbers[0] - 1) * numbers[1] + numbers[2]).value() > widest)
      return false;
  }
  return true;
}

bool is_compact_depthwise(const Graph& graph, const Node& node) {
  constexpr int64_t least_channels = 8;
  if (!has_compact_window(graph, node)) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return is_depthwise(weights) && provably_at_most(least_channels, weights.front());
}

bool sums_over_pixels(const Graph& graph, const Node& node) {
  constexpr int64_t vector = 8;
  if (node.op != Op::conv || !is_half(node.type().dtype)) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  const Shape& result = node.type().shape;
  return weights.front() == 1 && provably_at_most(4 * vector, result.front()) &&
         result.front().divisible_by(vector) && result.back().divisible_by(vector) &&
         4 * typical_value(element_count(Shape(result.begin() + 1, result.end() - 1))) <=
             typical_value(element_count(Shape(weights.begin() + 1, weights.end() - 2)));
}

Graph decompose(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& builder, const Node& node, int position) {
    return is_compact_depthwise(builder.graph(), node) ? std::nullopt
                                                       : spelled(builder, node, position);
  });
}

Graph decompose_fully(const Graph& graph) {
  return rewrite(spell_transforms(graph),
                 [](GraphBuilder& builder, const Node& node, int position) {
                   return node.op == Op::conv ? std::optional(Values{direct_conv(builder, node)})
                                              : spelled(builder, node, position);
                 });
}

}  // namespace turnout
