#pragma once

#include <functional>

#include "ir/graph.h"

namespace turnout {

/// Whether kernels multiply these types of one byte. A product may allow them an error of its own.
using TakesBytes = std::function<bool(DType left, DType right, std::optional<double> max_ulps)>;

/// Has a matmul read the bytes that its operands were widened from.
Graph narrow_products(const Graph& graph, const TakesBytes& takes);

}  // namespace turnout
