// Each transpose gathers instead of scattering where it can, so that it fuses like any view.
#include "base/error.h"
#include "ir/views.h"
#include "passes/decompose.h"
#include "passes/distributed/collectives.h"
#include "passes/matrices.h"
#include "passes/pad_axis.h"
#include "passes/transforms/derivatives.h"
#include "passes/transforms/overlap_add.h"
#include "passes/transforms/transposed_convolution.h"

namespace turnout {
namespace {

/// Puts `step` - 1 zeros after each element of `axis`.
Value dilate(GraphBuilder& b, Value x, int64_t axis, int64_t step) {
  if (step == 1) return x;
  Shape apart = b.shape(x);
  apart.insert(apart.begin() + axis + 1, 1);
  Shape joined = b.shape(x);
  joined[axis] *= step;
  return b.reshape(pad_axis(b, b.reshape(x, apart), axis + 1, 0, step - 1), joined);
}

/// Those that a slice reads along one axis.
Value positions(GraphBuilder& b, const Size& count, const Size& start, const Size& step) {
  return b.apply(
      Op::add, {b.apply(Op::multiply, {b.iota(count), b.sizes({step}, {})}), b.sizes({start}, {})});
}

/// An axis of `extent` zeros, with `x` where a slice from `start` by `step` would read.
Value unslice(GraphBuilder& b, Value x, int64_t axis, const Size& extent, const Size& start,
              const Size& step) {
  const Size count = b.shape(x)[axis];
  if (!step.is_constant() || step == 0) {
    Shape shape = b.shape(x);
    shape[axis] = extent;
    return b.scatter(b.full({b.dtype(x), shape}, 0), x, {positions(b, count, start, step)}, axis,
                     Op::add);
  }
  if (step.value() < 0)
    return unslice(b, b.flip(x, axis), axis, extent, start + (count - 1) * step, -step);
  if (start == 0 && step == 1 && count == extent) return x;
  const Size before = max(start, 0);  // an empty slice may start anywhere
  const Size after = max(extent - before - count * step, 0);
  return b.slice(pad_axis(b, dilate(b, x, axis, step.value()), axis, before, after), axis, 0,
                 extent);
}

Value unbroadcast(GraphBuilder& b, Value x, const Shape& shape) {
  Extents stretched;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Size& extent = shape[axis];
    const Size grown = b.shape(x)[axis];
    if (extent == grown) continue;
    if (extent == 1) {
      stretched.push_back(axis);
      continue;
    }
    // Only the run tells whether this axis was stretched.
    const Value kept = b.slice(pad_axis(b, x, axis, 0, max(extent - grown, 0)), axis, 0, extent);
    x = b.apply(Op::select,
                {b.apply(Op::equal, b.sizes({extent}, {}), 1), b.reduce(Op::add, x, {axis}), kept});
  }
  return stretched.empty() ? x : b.reduce(Op::add, x, stretched);
}

Value unwindow(GraphBuilder& b, const Node& node, Value x) {
  const auto& [axes, window, strides, dilations] = node.as<op::Window>();
  const Shape shape = b.shape(node.inputs[0]);
  // The cotangent of a sum is the same throughout a window, so one element stands for all.
  const std::optional<StridedView> view = strided_view(b.graph(), x);
  for (std::size_t i = 0; view && i < axes.size(); ++i) {
    if (view->strides[shape.size() + i] == 0 && window[i] != 0)
      x = b.slice(x, static_cast<int64_t>(shape.size() + i), 0, 1);
  }
  for (std::size_t i = axes.size(); i-- > 0;) {
    Shape whole = b.shape(x);
    whole.back() = window[i];
    x = overlap_add(b, b.broadcast_to(x, whole), axes[i], shape[axes[i]], strides[i], dilations[i]);
  }
  return x;
}

Value transpose_matmul(GraphBuilder& b, const Node& node, std::size_t i, Value x) {
  if (i == 0) return b.matmul(x, transposed(b, node.inputs[1]));
  const auto as_rows = [&](Value v) {
    if (b.rank(node.inputs[1]) > 2) return v;
    const Shape shape = b.shape(v);
    return b.reshape(v, {element_count(std::span(shape).first(shape.size() - 1)), shape.back()});
  };
  const Value left = transposed(b, as_rows(node.inputs[0]));
  return b.cast(b.matmul(left, as_rows(x)), b.dtype(node.inputs[1]));
}

Value transpose_conv_input(GraphBuilder& b, const Node& node, Value x) {
  Shape shape = b.shape(node.inputs[0]);
  const Shape places(shape.begin() + 1, shape.end() - 1);
  Shape weights = b.shape(node.inputs[1]);
  if (!convolves_channels_apart(weights) || is_depthwise(weights) || is_half(b.dtype(x)))
    return transposed_convolution(b, x, node.inputs[1], Sliding(node.sliding()), places);
  // Each filter goes back as a depthwise one, and then those of a channel are added up.
  shape.back() = weights.front();
  shape.push_back(std::exchange(weights.back(), 1));
  weights.front() *= shape.back();
  const Value apart = b.reshape(b.move_axis(node.inputs[1], -1, 1), weights);
  const Value each = transposed_convolution(b, x, apart, Sliding(node.sliding()), places);
  return b.squeeze(b.reduce(Op::add, b.reshape(each, shape), {-1}), {-1});
}

/// Sums of products, which leave the channels where they are. The first sums take a few rows of the
/// image each, so that all taps find those in the cache.
Value transpose_depthwise_weights(GraphBuilder& b, const Node& node, Value cotangent) {
  const Shape weights = b.shape(node.inputs[1]);
  const int64_t rank = node.type().rank();
  // Both end in the window, the filters of a channel, and the channels.
  Shape apart = b.shape(cotangent);
  apart.pop_back();
  apart.insert(apart.end(), rank - 2, 1);
  apart.insert(apart.end(), {weights.front(), weights.back()});
  const Value changes = b.move_axis(b.reshape(cotangent, apart), -1, -2);
  const Value windows = windows_of(b, node);
  Shape widened = b.shape(windows);
  widened.insert(widened.end() - 1, 1);
  const Value products =
      b.apply(Op::multiply, {b.widen(b.reshape(windows, widened)), b.widen(changes)});
  const int64_t taps = typical_value(element_count(Shape(weights.begin() + 1, weights.end() - 2)));
  Extents inner;
  Extents outer;
  for (int64_t axis = rank - 1, pixels = 1; axis-- > 0; pixels *= typical_value(apart[axis]))
    (pixels < 2 * taps ? inner : outer).push_back(axis);
  Value sums = b.reduce(Op::add, products, inner);
  if (!outer.empty()) sums = b.reduce(Op::add, sums, outer);
  return b.narrow(b.reshape(b.move_axis(sums, -1, 0), weights), b.dtype(cotangent));
}

/// A convolution that contracts over the batch, with the cotangent as its window.
Value transpose_conv_weights(GraphBuilder& b, const Node& node, Value cotangent) {
  const Shape weights = b.shape(node.inputs[1]);
  const Size& groups = weights.front();
  if (convolves_channels_apart(weights)) return transpose_depthwise_weights(b, node, cotangent);
  const Shape result = b.shape(cotangent);
  auto [strides, dilations, before, after] = node.sliding();
  Value input = node.inputs[0];
  // What lies beyond the last window would only add to the result what is then cut off.
  for (int64_t i = 0; i < std::ssize(strides); ++i) {
    const Size reached =
        (result[i + 1] - 1) * strides[i] + (weights[i + 1] - 1) * dilations[i] + 1 - before[i];
    const Size given = b.shape(input)[i + 1];
    if (!is_static({reached, given}) || reached.value() < 1) continue;
    after[i] = max(reached - given, 0);
    if (reached.value() < given.value()) input = b.slice(input, i + 1, 0, reached);
  }
  const auto all_are = [](const Shape& sizes, int64_t number) {
    return std::ranges::count(sizes, Size(number)) == std::ssize(sizes);
  };
  if (all_are({weights.begin(), weights.end() - 2}, 1) && all_are(strides, 1) &&
      all_are(before, 0) && all_are(after, 0)) {
    const Size pixels = element_count(Shape(result.begin(), result.end() - 1));
    const Value left = transposed(b, b.reshape(input, {pixels, weights.end()[-2]}));
    return b.reshape(b.matmul(left, b.reshape(cotangent, {pixels, weights.back()})), weights);
  }
  // [batch, space..., groups, channels]
  const auto by_group = [&](Value x, const Size& channels) {
    Shape shape = b.shape(x);
    shape.back() = groups;
    shape.push_back(channels);
    return b.reshape(x, shape);
  };
  const auto swap_first = [&](Value x, int64_t other) {
    return b.move_axis(b.move_axis(x, other, 0), 1, other);
  };
  Value images = swap_first(by_group(input, weights[weights.size() - 2]), -1);
  Shape joined = b.shape(images);
  joined.pop_back();
  joined.back() *= b.shape(images).back();
  images = b.reshape(images, joined);

  Value sums = b.conv(images, swap_first(by_group(cotangent, weights.back()), -2),
                      {dilations, strides, before, after});
  for (int64_t axis = 1; axis + 2 < std::ssize(weights); ++axis)
    sums = b.slice(sums, axis, 0, weights[axis]);
  return swap_first(by_group(sums, weights.back()), -2);
}

Value transpose_scatter(GraphBuilder& b, const Node& node, std::size_t i, Value x) {
  const Values indices(node.inputs.begin() + 2, node.inputs.end());
  const int64_t axis = node.axis();
  const Value zero = b.scalar(b.dtype(x), 0);
  const bool adds = node.combine().has_value();
  if (i == 0) return adds ? x : b.scatter(x, zero, indices, axis);
  const Value picked = b.gather(x, indices, axis);
  if (adds || node.as<op::Indexing>().unique) return picked;

  // Of several updates to one element, only the last one counts.
  const Shape shape = b.shape(x);
  const Shape targets(shape.begin() + axis, shape.begin() + axis + std::ssize(indices));
  Shape picks = b.shape(indices[0]);
  const Value numbers = b.reshape(b.iota(element_count(picks)), picks);
  const Value winners =
      b.gather(b.scatter(b.full({DType::i64, targets}, 0), numbers, indices, 0), indices, 0);
  picks.resize(b.rank(picked) - axis, 1);
  return b.apply(Op::select,
                 {b.reshape(b.apply(Op::equal, {winners, numbers}), picks), picked, zero});
}

}  // namespace

Value overlap_add(GraphBuilder& b, Value x, int64_t axis, const Size& extent, const Size& stride,
                  const Size& dilation) {
  const int64_t window = b.shape(x).back().value();
  const int64_t last = b.rank(x) - 1;
  Value sum;
  if (dilation != 1 || !stride.is_constant() || stride.value() <= 1) {
    for (int64_t tap = 0; tap < window; ++tap) {
      const Value part = unslice(b, b.squeeze(b.slice(x, last, tap, 1), {last}), axis, extent,
                                 dilation * tap, stride);
      sum = tap == 0 ? part : b.apply(Op::add, {sum, part});
    }
    return sum;
  }
  // Each piece of a window that is as long as the stride lands one place later than the one before.
  const int64_t step = stride.value();
  const int64_t pieces = ceil_divide(window, step).value();
  // Pieces are added in the order that they have in memory. A broadcast has none, and adding after
  // the axes are joined leaves it that of the result.
  const bool joins_first = b.graph().node(x).op == Op::broadcast;
  const auto joined = [&](Value apart) {
    Shape shape = b.shape(apart);
    shape[axis] *= step;
    shape.erase(shape.begin() + axis + 1);
    return b.reshape(apart, shape);
  };
  const int64_t unit = joins_first ? step : 1;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t length = std::min(step, window - (piece * step));
    Value part = pad_axis(b, b.slice(x, last, piece * step, length), last, 0, step - length);
    part = b.move_axis(part, last, axis + 1);
    part = pad_axis(b, joins_first ? joined(part) : part, axis, piece * unit,
                    (pieces - 1 - piece) * unit);
    sum = piece == 0 ? part : b.apply(Op::add, {sum, part});
  }
  if (!joins_first) sum = joined(sum);
  const Value all = pad_axis(b, sum, axis, 0, max(extent - b.shape(sum)[axis], 0));
  return b.shape(all)[axis] == extent ? all : b.slice(all, axis, 0, extent);
}

Value add_where_picked(GraphBuilder& b, const Node& node, Value sum, Value cotangent) {
  const Value x = b.cast(cotangent, b.dtype(sum));
  if (node.op == Op::gather)
    return b.scatter(sum, x, {node.inputs.begin() + 1, node.inputs.end()}, node.axis(), Op::add);
  const auto& [starts, steps] = node.as<op::Slice>();
  // Every axis up to the last that is cut gets an index.
  const Shape shape = b.shape(x);
  std::size_t cut = shape.size();
  while (cut > 0 && shape[cut - 1] == b.shape(sum)[cut - 1] && steps[cut - 1] == 1) --cut;
  if (cut == 0) return b.apply(Op::add, {sum, x});
  Values indices;
  for (std::size_t axis = 0; axis < cut; ++axis) {
    Shape along(cut, 1);
    along[axis] = shape[axis];
    indices.push_back(b.reshape(positions(b, shape[axis], starts[axis], steps[axis]), along));
  }
  return b.scatter(sum, x, indices, 0, Op::add);
}

Value transpose(GraphBuilder& b, const Node& node, std::size_t i, Value cotangent) {
  const Shape shape = b.shape(node.inputs[i]);
  Value x = cotangent;
  if (is_collective(node.op) || node.op == Op::shard) return transpose_among_ranks(b, node, x);
  switch (node.op) {
    case Op::cast: return b.narrow(x, b.dtype(node.inputs[0]));
    case Op::reshape: return b.reshape(x, shape);
    case Op::broadcast: return unbroadcast(b, x, shape);
    case Op::window: return b.narrow(unwindow(b, node, b.widen(x)), b.dtype(x));
    case Op::reduce: return b.broadcast_to(x, shape);
    case Op::matmul: return transpose_matmul(b, node, i, x);
    case Op::conv: return (i == 0 ? transpose_conv_input : transpose_conv_weights)(b, node, x);
    case Op::scatter: return transpose_scatter(b, node, i, x);
    case Op::scan: return b.flip(b.scan(Op::add, b.flip(x, node.axis()), node.axis()), node.axis());
    case Op::gather:
      return b.scatter(b.full({b.dtype(x), shape}, 0), x,
                       {node.inputs.begin() + 1, node.inputs.end()}, node.axis(), Op::add);
    case Op::permute: {
      Extents back(shape.size());
      for (int64_t axis = 0; axis < std::ssize(back); ++axis) back[node.axes()[axis]] = axis;
      return b.permute(x, back);
    }
    case Op::slice:
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        x = unslice(b, x, axis, shape[axis], node.as<op::Slice>().starts[axis],
                    node.as<op::Slice>().steps[axis]);
      }
      return x;
    case Op::pad:
      return b.add(Op::slice, {x}, op::Slice{node.as<op::Pad>().before, Shape(shape.size(), 1)},
                   {{b.dtype(x), shape}});
    default: fail(ErrorCode::unsupported, "{} has no derivative", info(node.op).name);
  }
}

}  // namespace turnout
