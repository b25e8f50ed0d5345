// The rules for products, which never divide, so that they hold at zeros to any order.
#pragma once

#include "ir/builder.h"

namespace turnout {

/// For each element, the product of the others that `axes` reduce with it.
Value product_of_others(GraphBuilder& b, Value x, const Extents& axes);

/// `change` through operand `i` of a running product, or of a running sum with factors.
Value through_recurrence(GraphBuilder& b, const Node& node, Value y, std::size_t i, Value change,
                         bool forward);

}  // namespace turnout
