#pragma once

#include <optional>

#include "ir/graph.h"

namespace turnout {

/// The most elements that a shape, a list of axes or the like is taken to have.
constexpr int64_t small_constant = 128;

/// Whether `value` is a constant, or a view of one with a static shape and static strides.
bool is_constant(const Graph& graph, Value value);
/// The elements of a value for which `is_constant` holds.
Array constant_array(const Graph& graph, Value value);
/// The single element that a constant, or a view of one, repeats throughout.
std::optional<Array> splat(const Graph& graph, Value value);
/// The elements of a small integer or boolean value, where they follow from constants and sizes.
std::optional<Shape> known_sizes(const Graph& graph, Value value);

/// A `constant` or `sizes` node with the value of `node`, if its operands are known and neither
/// they nor the result have more than `most_elements`. Views are left alone, being free.
std::optional<Node> fold(const Graph& graph, const Node& node, int64_t most_elements);

}  // namespace turnout
