#pragma once

#include "ir/builder.h"

namespace turnout {

/// The largest prime factor of a length that kernels transform.
constexpr int64_t largest_radix = 13;

/// A plain `fft` of any other length as a convolution of a length that they do (Bluestein). Nothing
/// for any other `fft`.
std::optional<Value> fft_as_convolution(GraphBuilder& b, const Node& node);

/// A real `fft`, or one over several axes, in plain ones.
Value in_plain_transforms(GraphBuilder& b, const Node& node);
/// The same throughout a graph.
Graph spell_transforms(const Graph& graph);

}  // namespace turnout
