// An image has three channels. Where the window moves in steps, each step's pixels become the
// channels of one, so that little is left to pad.
#include <numeric>

#include "passes/decompose.h"
#include "passes/pad_axis.h"
#include "passes/transforms/compute.h"

namespace turnout {

namespace {

constexpr int64_t vector = 8;

/// The gradient of a first layer's weights has the batch as its channels, and that may be open.
Value widen_open_channels(GraphBuilder& b, Node node) {
  const Value plain = b.graph().add(node);
  const Size channels = b.shape(node.inputs[0]).back();
  if (typical_value(channels) < 2 * vector || sums_over_pixels(b.graph(), b.graph().node(plain)))
    return plain;
  const Size more = round_up(channels, vector) - channels;
  for (int i = 0; i < 2; ++i)
    node.inputs[i] = pad_axis(b, node.inputs[i], b.rank(node.inputs[i]) - 1 - i, 0, more);
  return b.graph().add(std::move(node));
}

}  // namespace

Value widen_channels(GraphBuilder& b, Node node) {
  Value x = node.inputs[0];
  Value weights = node.inputs[1];
  const Size channels = b.shape(x).back();
  Sliding sliding = node.sliding();
  if (!channels.is_constant() && !channels.divisible_by(vector) && b.shape(weights)[0] == 1)
    return widen_open_channels(b, std::move(node));
  if (!is_static(b.shape(weights)) || b.shape(weights)[0] != 1 || channels.divisible_by(vector) ||
      sliding.strides.empty() || !sliding.strides.back().is_constant()) {
    return b.graph().add(std::move(node));
  }
  const bool joins = channels.value() < vector && sliding.dilations.back() == 1;
  const int64_t pixels = joins ? sliding.strides.back().value() : 1;
  const Size wide = round_up(channels, vector / std::gcd(vector, pixels));
  const Size taps = ceil_divide(b.shape(weights).end()[-3], pixels);

  // Pads `axis` in front and to `length`, and the channels after it, and joins the two.
  const auto widen = [&](Value value, int64_t axis, const Size& front, const Size& length) {
    Shape shape = b.shape(value);
    Shape before(shape.size(), 0);
    Shape after = before;
    before[axis] = front;
    after[axis] = max(length * pixels - front - shape[axis], 0);
    after[axis + 1] = wide - channels;
    value = b.pad(value, before, after, identity_of(Op::add, b.dtype(value)));
    shape[axis] = length;
    shape[axis + 1] = wide * pixels;
    return b.reshape(b.slice(value, axis, 0, length * pixels), shape);
  };
  weights = widen(weights, b.rank(weights) - 3, 0, taps);
  if (pixels == 1)
    return b.conv(widen(x, b.rank(x) - 2, 0, b.shape(x).end()[-2]), weights, sliding);
  x = widen(x, b.rank(x) - 2, sliding.before.back(), node.type().shape.end()[-2] - 1 + taps);
  sliding.strides.back() = 1;
  sliding.before.back() = sliding.after.back() = 0;
  return b.conv(x, weights, sliding);
}

}  // namespace turnout
