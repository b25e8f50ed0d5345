// Selecting and partitioning. All work along the last axis.
#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// The positions at which `mask` holds, in order, and then the others.
Term partition_order(const Term& mask);
/// The positions at which a vector of booleans holds. A run reads how many they are.
Term true_positions(const Term& mask);

/// An i64 for each element, in the same order. The zeros are equal, and so are all NaNs, which come
/// last. It fits 32 bits unless the type has 64.
Term ordinals(const Term& x);
/// Ordinals of 32 bits with their positions in the low half, so that no two are equal and ties keep
/// their order.
Term tagged(const Term& narrow_ordinals);
Term position_of_tag(const Term& tag);

/// The positions that sort `x`. Equal elements keep their order.
Term sorted_order(const Term& x, bool descending = false);
/// The first `count` of those.
Term leading_order(const Term& x, const Size& count, bool descending);

/// The element at each of `positions`, row by row.
Term take_along(const Term& x, const Term& positions);

}  // namespace turnout::onnx
