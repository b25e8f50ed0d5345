// Elements as integers in their order, so that a reduction can find the least. All work along the
// last axis.
#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// An i64 for each element, in the same order. The zeros are equal, and so are all NaNs, which come
/// last. It fits 32 bits unless the type has 64.
Tensor ordinals(const Tensor& x);
/// Ordinals of 32 bits with their positions in the low half, so that no two are equal and ties keep
/// their order.
Tensor tagged(const Tensor& narrow_ordinals);
Tensor position_of_tag(const Tensor& tag);

}  // namespace turnout
