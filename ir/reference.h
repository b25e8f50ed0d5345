#pragma once

#include "ir/graph.h"

namespace turnout {

/// By value, what to call with its elements as soon as they are computed. An array that it returns
/// takes their place.
using Observers = std::map<Value, std::function<std::optional<Array>(const Array&)>>;

/// Runs `graph` naively. Floats are held in double precision from the inputs to the outputs, and
/// only a cast rounds them. It shares no code with the kernels, whose oracle it is.
std::vector<Array> evaluate_graph(const Graph& graph, std::span<const Array> inputs,
                                  const Observers& observers = {});

/// Runs one node that has one result and no symbolic size.
Array evaluate_node(const Node& node, std::span<const Array> operands);

}  // namespace turnout
