#pragma once

#include "ir/builder.h"

namespace turnout {

/// A `scatter` that adds a fixed number of floats, with neither atomics nor a thread that goes
/// through them all. The order of its sums depends on the indices alone.
Value scatter_in_sorted_order(GraphBuilder& b, const Node& node);

}  // namespace turnout
