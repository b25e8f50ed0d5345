#pragma once

#include "ir/builder.h"

namespace turnout {

/// Adds `node` as a `fused` node of its own, which later passes leave whole and fuse with nothing.
/// Its operands may be views.
Value isolate(GraphBuilder& builder, Node node);

/// The one operation in `body`, if it has no other and that takes the inputs in their order.
const Node* lone_operation(const Graph& body);

}  // namespace turnout
