#pragma once

#include "ir/builder.h"

namespace turnout {

/// Whether `node` is a matmul of a half type and many rows, whose depth or columns are not whole
/// vectors of 16 bytes. Matrix units then move an operand or the result element by element.
bool has_broken_vectors(const Graph& graph, const Node& node);
/// Pads each such matmul with zeros, and cuts its result back.
Graph pad_products(const Graph& graph);

}  // namespace turnout
