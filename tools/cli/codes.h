// A quantized model rounds floats to integer codes. Where a float lies next to a tie, either
// neighbour is right, and all that follows depends on which one was taken.
#pragma once

#include <map>

#include "ir/graph.h"

namespace turnout::tools {

/// Each cast that makes codes, and the `round` that they come from.
std::map<Value, Value> find_codes(const Graph& graph);

/// How far `unrounded` would have to move to give a code that is `gap` away from its own.
double distance_to_code(double unrounded, double gap);

/// The outputs of the reference when each float moves by up to half a step before it is rounded.
std::vector<Array> evaluate_dithered(const Graph& graph, std::span<const Array> inputs);

}  // namespace turnout::tools
