#pragma once

#include "ir/builder.h"

namespace turnout {

/// An `attention` or `attention_gradient` in primitives, which store the whole matrix of scores.
Value spell_attention(GraphBuilder& b, const Node& node);

/// The gradient of operand `i` of the attention that gave `output`. Those of the queries, keys and
/// values are tiled too.
Value pull_through_attention(GraphBuilder& b, const Node& node, Value output, std::size_t i,
                             Value cotangent);

}  // namespace turnout
