#pragma once

#include "ir/builder.h"

namespace turnout {

/// What its error stays within on ordinary data. That error follows the largest weight of a filter
/// and the largest input of a tile, so no bound holds for all data.
constexpr double winograd_ulps = 32768;

/// Whether `node` is a 3 by 3 convolution of f32 with constant weights, in one group and in steps
/// of 1, with enough channels to pay for the transforms. `weights` are in `graph`; the node need
/// not be.
bool suits_winograd(const Graph& graph, const Node& node, Value weights);
/// Each such convolution as 36 matmuls, which take a quarter of its multiplications.
Graph spell_winograd(const Graph& graph);

}  // namespace turnout
