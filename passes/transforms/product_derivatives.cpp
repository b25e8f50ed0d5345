#include "passes/transforms/product_derivatives.h"

namespace turnout {
namespace {

using enum Op;

Value padded(GraphBuilder& b, Value x, int64_t axis, const Size& before, const Size& after,
             Op neutral_for) {
  Shape low(b.rank(x), 0);
  Shape high = low;
  low[axis] = before;
  high[axis] = after;
  return b.pad(x, low, high, identity_of(neutral_for, b.dtype(x)));
}

/// For each element, the one before it.
Value delayed(GraphBuilder& b, Value x, int64_t axis, Op neutral_for) {
  return b.slice(padded(b, x, axis, 1, 0, neutral_for), axis, 0, b.shape(x)[axis]);
}

Value others_along(GraphBuilder& b, Value x, int64_t axis) {
  constexpr int64_t step = 256;
  Shape shape = b.shape(x);
  const Size length = shape[axis];
  if (typical_value(length) <= 16 * step) {
    const auto earlier = [&](Value v) {
      return delayed(b, b.scan(multiply, v, axis), axis, multiply);
    };
    const Value before = earlier(x);
    return b.apply(multiply, {before, b.flip(earlier(b.flip(x, axis)), axis)});
  }
  // One thread takes a whole running product, so a long one is cut into pieces.
  const Size pieces = ceil_divide(length, step);
  const Value whole = padded(b, x, axis, 0, pieces * step - length, multiply);
  shape[axis] = pieces;
  shape.insert(shape.begin() + axis + 1, step);
  const Value others = product_of_others(b, b.reshape(whole, shape), {axis + 1, axis});
  return b.slice(b.reshape(others, b.shape(whole)), axis, 0, length);
}

}  // namespace

Value product_of_others(GraphBuilder& b, Value x, const Extents& axes) {
  Value result = b.full(b.graph().type(x), 1);
  for (const int64_t axis : axes) {
    result = b.apply(multiply, {result, others_along(b, x, axis)});
    x = b.reduce(multiply, x, {axis});
  }
  return result;
}

Value through_recurrence(GraphBuilder& b, const Node& node, Value y, std::size_t i, Value change,
                         bool forward) {
  const int64_t axis = node.axis();
  const Value factors = b.widen(node.inputs.back());
  const auto running = [&](Value terms, Value scales) {
    return b.add(scan, {terms, scales}, op::Scan{add, axis});
  };
  // A factor meets the result before it, which at first is the empty product or sum.
  const auto scaled = [&](Value x) {
    if (i + 1 < node.inputs.size()) return x;
    return b.apply(multiply, {x, delayed(b, b.widen(y), axis, i == 0 ? multiply : add)});
  };
  const Value wide = b.widen(change);
  if (forward) return b.narrow(running(scaled(wide), factors), b.dtype(y));
  const Value reversed = b.flip(wide, axis);
  const Value sums = running(reversed, delayed(b, b.flip(factors, axis), axis, add));
  return b.narrow(scaled(b.flip(sums, axis)), b.dtype(y));
}

}  // namespace turnout
