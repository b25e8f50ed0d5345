#pragma once

#include "ir/builder.h"

namespace turnout {

/// Whether `node` is a max pool of which few windows cover each element.
bool has_pool_rule(const Node& node);
/// The cotangent of such a pool's operand. A tie shares, and a NaN is the maximum.
Value pull_through_pool(GraphBuilder& b, const Node& node, Value y, Value cotangent);

}  // namespace turnout
