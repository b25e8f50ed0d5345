#pragma once

#include "ir/builder.h"

namespace turnout {

/// The transpose of windows along `axis`. `x` has their places there, and their elements on its
/// last axis, whose size is fixed. The result lacks that axis, and has `extent` elements on `axis`.
Value overlap_add(GraphBuilder& b, Value x, int64_t axis, const Size& extent, const Size& stride,
                  const Size& dilation);

}  // namespace turnout
