#pragma once

#include "ir/builder.h"

namespace turnout {

/// Pads one axis with the identity of `combine`.
inline Value pad_axis(GraphBuilder& b, Value x, int64_t axis, const Size& before, const Size& after,
                      Op combine = Op::add) {
  if (before == 0 && after == 0) return x;
  Shape low(b.rank(x), 0);
  Shape high = low;
  low[axis] = before;
  high[axis] = after;
  return b.pad(x, low, high, identity_of(combine, b.dtype(x)));
}

}  // namespace turnout
