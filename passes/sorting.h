// Kernels sort u32 and u64. Every other order is spelled in those. All work along the last axis.
#pragma once

#include "ir/builder.h"

namespace turnout {

/// A `sort` of any real type.
Value sort_as_unsigned(GraphBuilder& b, Value x);

/// The i64 positions that sort the real `x`. Equal elements, such as both zeros and all NaNs, keep
/// their order. NaN is the largest.
Value sorted_order(GraphBuilder& b, Value x, bool descending = false);

/// The element of `x` at each of `positions`, row by row.
Value take_along_rows(GraphBuilder& b, Value x, Value positions);

}  // namespace turnout
