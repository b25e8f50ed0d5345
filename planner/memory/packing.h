#pragma once

#include "kernels/routine.h"

namespace turnout {

/// The bytes that a tensor takes in panels of `panel` columns, or dense where that is 0.
Size packed_bytes(TensorType type, int64_t panel);

/// A constant that is to be written in that layout. It does not refer to its graph.
struct Packing {
  Packing(const Graph& graph, Value value, kernels::Panels panels);

  Array source;
  Extents extents, strides;
  int64_t offset = 0;
  kernels::Panels panels;
  bool is_dense = true;
};

/// Packs them all into one block, which huge pages can then cover. Each source is let go once it
/// has been read, so that weights which nothing else holds are never in memory twice.
std::vector<Bytes> pack_constants(std::vector<Packing> packings);

/// The reverse, for one. Packed blocks come back as the rows that they were taken from, which
/// `extents` describe.
Array unpack_constant(const Bytes& packed, DType dtype, const Extents& extents,
                      kernels::Panels panels);

}  // namespace turnout
