#pragma once

#include "ir/builder.h"

namespace turnout {

/// The largest prime factor of a length that kernels transform.
constexpr int64_t largest_radix = 13;

/// A plain `fft` of any other length as a convolution of a length that they do (Bluestein). Nothing
/// for any other `fft`.
std::optional<Value> fft_as_convolution(GraphBuilder& b, const Node& node);

/// Each real `fft`, and each over several axes, in plain ones.
Graph spell_transforms(const Graph& graph);

}  // namespace turnout
