#pragma once

#include "ir/builder.h"

namespace turnout {

/// Adds `node` in simpler operations, if the `decompose` pass would. That spelling also gives a
/// composite its derivative where it has no rule of its own.
std::optional<Value> spell_out(GraphBuilder& b, const Node& node);

/// The image of a pool or a convolution as [batch, places..., window..., channels].
Value windows_of(GraphBuilder& b, const Node& node);

/// Whether it is a convolution with a small fixed window on one or two axes.
bool has_compact_window(const Graph& graph, const Node& node);
/// Whether it is also depthwise, with many channels. `decompose` leaves that to the planner.
bool is_compact_depthwise(const Graph& graph, const Node& node);
/// Whether it is a convolution in a half type whose window is far larger than its result, as in the
/// gradient of weights. Its samples are then channels, and matrix units read them where they lie.
bool sums_over_pixels(const Graph& graph, const Node& node);

}  // namespace turnout
