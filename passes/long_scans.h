#pragma once

#include "ir/builder.h"

namespace turnout {

/// Whether `node` scans a few long rows of a fixed length. The planner chooses between a kernel for
/// that and `scan_in_pieces`.
bool is_long_scan(const Node& node);

/// `node` in stages, of which the first has work for every thread. Empty if it needs none.
std::optional<Values> scan_in_pieces(GraphBuilder& b, const Node& node);

}  // namespace turnout
