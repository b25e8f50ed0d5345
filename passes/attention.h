#pragma once

#include "ir/builder.h"

namespace turnout {

/// An `attention` or `attention_gradient` in primitives, which store the whole matrix of scores.
/// For a dropout, `factors` scale the weights, which are [samples, heads, queries, keys].
Value spell_attention(GraphBuilder& b, const Node& node, std::optional<Value> factors = {});

/// The gradient of operand `i` of the attention that gave `output`. Those of the queries, keys and
/// values are tiled too.
Value pull_through_attention(GraphBuilder& b, const Node& node, Value output, Value logsumexp,
                             std::size_t i, Value cotangent);
/// As its gradients take it.
Value logsumexp_of(GraphBuilder& b, const Node& attention);

}  // namespace turnout
