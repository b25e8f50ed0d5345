// How a GPU contraction is shared out. The schedule follows this, and the planner prices it.
#pragma once

#include "kernels/contraction.h"

namespace turnout::kernels {

/// The part of the result that one group of threads computes, and its slab of the depth.
struct Tile {
  int rows, columns, depth;
  int thread_rows, thread_columns;  // the part of it that one thread holds

  int threads_down() const { return rows / thread_rows; }
  int threads_across() const { return columns / thread_columns; }
  int threads() const { return threads_down() * threads_across(); }
  Size count(const ContractionSizes& c) const;
  /// Into how many parts the depth is split, so that the groups fill the device.
  Size parts(const ContractionSizes& c, const Limits& limits) const;
};

/// With `shape` 0, the largest tile that still gives every multiprocessor work. The other shapes
/// are for tuning.
Tile choose_tile(const ContractionSizes& c, int element_bytes, const Target& target, int shape = 0);

}  // namespace turnout::kernels
