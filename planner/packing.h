#pragma once

#include "ir/graph.h"

namespace turnout {

/// The bytes that a tensor takes in panels of `panel` columns, or dense where that is 0.
Size packed_bytes(TensorType type, int64_t panel);

/// Writes the constant `value` to `destination` in that layout. The pages of a mapped model are
/// given back as they are read, so that its weights are never in memory twice.
void pack_constant(const Graph& graph, Value value, int64_t panel, const Bytes& destination);

/// The reverse. Packed blocks come back as the rows that they were taken from, which `extents`
/// describe.
Array unpack_constant(const Bytes& packed, DType dtype, const Extents& extents, int64_t panel);

}  // namespace turnout
