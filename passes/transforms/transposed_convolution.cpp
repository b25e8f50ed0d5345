// Position `place * stride + phase` of the result takes every stride-th weight from `phase` on. So
// this is an ordinary convolution with output channels for each phase, and no zeros are spread in.
#include "passes/transforms/transposed_convolution.h"

#include "ir/constants.h"

namespace turnout {
namespace {

/// Computes a step on constant weights now. Later passes would not let them grow.
Value computed_now(GraphBuilder& b, Value x) {
  if (is_constant(b.graph(), x)) return b.constant(constant_array(b.graph(), x));
  std::optional<Node> folded = fold(b.graph(), b.graph().node(x), Interval::unbounded);
  return folded ? b.graph().add(std::move(*folded)) : x;
}

/// Cut off or continued with zeros.
Value with_extent(GraphBuilder& b, Value x, int64_t axis, const Size& extent) {
  if (b.shape(x)[axis] == extent) return x;
  const Shape none(b.rank(x), 0);
  Shape after = none;
  after[axis] = max(extent - b.shape(x)[axis], 0);
  if (after != none) x = computed_now(b, b.pad(x, none, after, identity_of(Op::add, b.dtype(x))));
  return b.shape(x)[axis] == extent ? x : b.slice(x, axis, 0, extent);
}

/// Zeros between the elements of `axis`, which then lie `step` apart.
Value spread(GraphBuilder& b, Value weights, int64_t axis, const Size& step) {
  Shape shape = b.shape(weights);
  Shape spaced = shape;
  spaced.insert(spaced.begin() + axis + 1, 1);
  shape[axis] *= step;
  return b.reshape(with_extent(b, b.reshape(weights, spaced), axis + 1, step), shape);
}

/// [groups, window..., outputs, inputs] as [groups, taps..., inputs, phases... * outputs].
Value phase_weights(GraphBuilder& b, Value weights, const Sliding& sliding) {
  const int64_t rank = std::ssize(sliding.strides);
  const Shape whole = b.shape(weights);
  Shape split = {whole[0]};
  Shape merged = split;
  Extents order = {0};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size& dilation = sliding.dilations[axis];
    const Size& window = whole[1 + axis];
    const Size taps = stride == 1 ? window : ceil_divide((window - 1) * dilation + 1, stride);
    if (stride != 1 && dilation != 1) weights = spread(b, weights, 1 + axis, dilation);
    weights = with_extent(b, weights, 1 + axis, taps * stride);
    split.insert(split.end(), {taps, stride});
    merged.push_back(taps);
    order.push_back(1 + (2 * axis));
  }
  split.insert(split.end(), whole.end() - 2, whole.end());
  weights = b.reshape(weights, split);
  order.push_back((2 * rank) + 2);
  for (int64_t axis = 0; axis < rank; ++axis) {
    weights = b.flip(weights, 1 + (2 * axis));
    order.push_back(2 + (2 * axis));
  }
  order.push_back((2 * rank) + 1);
  merged.insert(merged.end(), {whole.back(), element_count(sliding.strides) * whole.end()[-2]});
  return b.reshape(computed_now(b, b.permute(weights, order)), merged);
}

/// [batch, places..., groups * phases... * outputs] as [batch, places * phases..., channels].
Value interleave_phases(GraphBuilder& b, Value y, const Shape& strides, const Size& groups,
                        const Size& outputs) {
  const int64_t rank = std::ssize(strides);
  Shape split = b.shape(y);
  split.back() = groups;
  Shape merged = {split[0]};
  Extents order = {0};
  for (int64_t axis = 0; axis < rank; ++axis) {
    split.push_back(strides[axis]);
    merged.push_back(split[1 + axis] * strides[axis]);
    order.insert(order.end(), {1 + axis, rank + 2 + axis});
  }
  split.push_back(outputs);
  merged.push_back(groups * outputs);
  if ((rank == 1 && groups == 1) || element_count(strides) == 1) return b.reshape(y, merged);
  order.insert(order.end(), {rank + 1, (2 * rank) + 2});
  return b.reshape(b.permute(b.reshape(y, split), order), merged);
}

}  // namespace

Value transposed_convolution(GraphBuilder& b, Value x, Value weights, const Sliding& sliding,
                             const Shape& space, std::optional<Value> bias) {
  const Size groups = b.shape(weights)[0];
  const Size outputs = b.shape(weights).end()[-2];
  weights = phase_weights(b, weights, sliding);
  // The padding gives just the places that the result touches.
  Sliding inner{Shape(space.size(), 1), {}, {}, {}};
  Shape starts;
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size& cut = sliding.before[axis];
    inner.dilations.push_back(stride == 1 ? sliding.dilations[axis] : 1);
    const Size history = (b.shape(weights)[1 + axis] - 1) * inner.dilations.back();
    const Size first_place = min(floor_divide(cut, stride), history);
    const Size places = ceil_divide(cut + max(space[axis], 1), stride);
    inner.before.push_back(history - first_place);
    inner.after.push_back(max(places - b.shape(x)[1 + axis], 0));
    starts.push_back(cut - first_place * stride);
  }
  Value y = b.conv(x, weights, inner);
  if (bias) {  // here it is part of the convolution's kernel
    const Shape by_phase = {groups, element_count(sliding.strides), outputs};
    const Value all = b.broadcast_to(b.reshape(*bias, {groups, 1, outputs}), by_phase);
    y = b.apply(Op::add, {y, b.reshape(all, {element_count(by_phase)})});
  }
  y = interleave_phases(b, y, sliding.strides, groups, outputs);
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    if (b.shape(y)[1 + axis] != space[axis]) y = b.slice(y, 1 + axis, starts[axis], space[axis]);
  }
  return y;
}

}  // namespace turnout
