#pragma once

#include "ir/builder.h"

namespace turnout {

/// Adds `node` in simpler operations, if the `decompose` pass would. That spelling also gives a
/// composite its derivative where it has no rule of its own.
std::optional<Value> spell_out(GraphBuilder& b, const Node& node);

}  // namespace turnout
