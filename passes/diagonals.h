// A mask that a graph computes from positions is the same along each diagonal, whatever its size.
#pragma once

#include <map>
#include <optional>

#include "ir/graph.h"

namespace turnout {

/// The element from each distance on, where a distance is the column less the row.
using Diagonals = std::map<int64_t, Array>;
constexpr int64_t lowest_distance = INT64_MIN;

/// If the elements of `value` follow from comparing the positions on its last two axes.
std::optional<Diagonals> diagonals_of(const Graph& graph, Value value);

}  // namespace turnout
