#pragma once

#include "ir/graph.h"

namespace turnout {

/// A number for each place of the last axis.
using Channels = std::vector<double>;

/// The numbers of a finite constant that varies only along the last axis.
std::optional<Channels> per_channel(const Graph& graph, Value value);

}  // namespace turnout
