#pragma once

#include "ir/builder.h"

namespace turnout {

Value adjoint(GraphBuilder& b, Value matrices);

/// `push_forward` or `pull_back` for an operation of ir/matrices.h. Throws for those that have no
/// rule.
std::optional<Value> through_matrices(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                      Value change, bool forward);

}  // namespace turnout
