// Each element looks at the few windows that cover it. Going through the decomposition would store
// a gradient for every place in every window.

#include "passes/transforms/pool_derivatives.h"

#include <numeric>

#include "passes/decompose.h"
#include "passes/pad_axis.h"

namespace turnout {
namespace {

using enum Op;

Value is_maximum(GraphBuilder& b, Value x, Value y) {
  return b.apply(logical_or, {b.apply(equal, {x, y}), b.add(logical_not, {b.add(equal, {x, x})})});
}

/// For each element of the operand along `axis`, what `values` has for the window in whose
/// `piece`th stride it lies, or zero.
Value spread(GraphBuilder& b, const Node& node, Value values, int64_t axis, int64_t piece) {
  const Size& stride = node.sliding().strides[axis - 1];
  const Size& before = node.sliding().before[axis - 1];
  const Size extent = b.shape(node.inputs[0])[axis];
  const auto padded = [&](Value x, int64_t at, const Size& front, const Size& length) {
    return pad_axis(b, x, at, front, max(length - front - b.shape(x)[at], 0));
  };
  Shape shape = b.shape(values);
  Shape apart = shape;
  apart.insert(apart.begin() + axis + 1, 1);
  values = b.reshape(values, apart);
  apart[axis + 1] = min(stride, node.as<op::Pool>().window[axis - 1] - stride * piece);
  shape[axis] *= stride;
  values = b.reshape(padded(b.broadcast_to(values, apart), axis + 1, 0, stride), shape);
  return b.slice(padded(values, axis, stride * piece, before + extent), axis, before, extent);
}

Size pieces_of(const Node& node, std::size_t i) {
  return ceil_divide(node.as<op::Pool>().window[i], node.sliding().strides[i]);
}

Value gathered(GraphBuilder& b, const Node& node, Value y, Value shares, int64_t axis) {
  if (axis + 1 == node.type().rank())
    return b.apply(select,
                   {is_maximum(b, node.inputs[0], y), shares, b.scalar(b.dtype(shares), 0)});
  Value sum;
  for (int64_t piece = 0; piece < pieces_of(node, axis - 1).value(); ++piece) {
    const Value part = gathered(b, node, spread(b, node, y, axis, piece),
                                spread(b, node, shares, axis, piece), axis + 1);
    sum = piece == 0 ? part : b.add(add, {sum, part});
  }
  return sum;
}

}  // namespace

bool has_pool_rule(const Node& node) {
  constexpr int64_t most_windows = 4;
  if (node.op != pool || node.combine() != maximum) return false;
  const Sliding& sliding = node.sliding();
  Size windows = 1;
  for (std::size_t i = 0; i < sliding.strides.size(); ++i) {
    if (sliding.dilations[i] != 1 || !sliding.strides[i].is_constant()) return false;
    windows *= pieces_of(node, i);
  }
  return windows.is_constant() && windows.value() >= 1 && windows.value() <= most_windows;
}

Value pull_through_pool(GraphBuilder& b, const Node& node, Value y, Value cotangent) {
  const Value windows = windows_of(b, node);
  Extents axes(b.rank(windows) - b.rank(y));
  std::iota(axes.begin(), axes.end(), b.rank(y) - 1);
  Shape shape = b.shape(windows);
  for (const int64_t axis : axes) shape[axis] = 1;
  const Value wide = b.widen(cotangent);
  const Value hits = b.cast(is_maximum(b, windows, b.reshape(y, shape)), b.dtype(wide));
  const Value shares = b.add(divide, {wide, b.squeeze(b.reduce(add, hits, axes), axes)});
  return b.narrow(gathered(b, node, y, shares, 1), b.dtype(cotangent));
}

}  // namespace turnout
