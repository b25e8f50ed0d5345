// How a contraction is shared out among matrix units. The schedule follows this, and the planner
// prices it.
#pragma once

#include "kernels/contraction.h"

namespace turnout::kernels {

/// The part of the result that one group of threads computes, and its slab of the depth.
struct MatrixTile {
  int rows, columns, depth;
  int stages;  // the slabs that shared memory holds
  int threads;
  int resident;  // the groups that a multiprocessor holds

  /// Whether several slabs are on their way at once.
  bool is_buffered() const { return stages > 2; }
  Size count(const ContractionSizes& c) const;
  Size slabs(const ContractionSizes& c) const { return ceil_divide(c.taps * c.depth, depth); }
  /// Into how many parts the depth is split, so that the groups fill the device.
  Size parts(const ContractionSizes& c, const Target& target) const;
  /// The work of the busiest multiprocessor, as the operations that its matrix units could do in
  /// that time.
  Size effort(const ContractionSizes& c, const Target& target) const;
};

/// With `shape` 0, the tile that takes the least effort. The other shapes are for tuning.
MatrixTile choose_matrix_tile(const ContractionSizes& c, const Target& target, int shape = 0);
/// The one of which a multiprocessor holds the most.
MatrixTile smallest_matrix_tile(const Target& target);

}  // namespace turnout::kernels
