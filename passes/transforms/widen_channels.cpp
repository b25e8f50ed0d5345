// An image has three channels. Where the window moves in steps, each step's pixels become the
// channels of one, so that little is left to pad.
#include <numeric>

#include "passes/transforms/compute.h"

namespace turnout {

Value widen_channels(GraphBuilder& b, Node node) {
  constexpr int64_t vector = 8;
  Value x = node.inputs[0];
  Value weights = node.inputs[1];
  const Size channels = b.shape(x).back();
  Sliding sliding = node.sliding();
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
