// How a GPU contraction is shared out. The schedule follows this, and the planner prices it.
#pragma once

#include "kernels/contraction.h"

namespace turnout::kernels {

/// The part of the result that one group of threads computes, and its slab of the depth.
struct Tile {
  static constexpr std::string_view algorithm = "tiles";

  int rows, columns, depth;
  int thread_rows, thread_columns;  // the part of it that one thread holds
  TURNOUT_FIELDS(rows, columns, depth, thread_rows, thread_columns)

  int threads_down() const { return rows / thread_rows; }
  int threads_across() const { return columns / thread_columns; }
  int threads() const { return threads_down() * threads_across(); }
  Size count(const ContractionSizes& c) const;
  /// Into how many parts the depth is split, so that the groups fill the device.
  Size parts(const ContractionSizes& c, const Limits& limits) const;
  /// How long the busiest multiprocessor takes, in nanoseconds, at `rate` operations a second.
  Size time(const ContractionSizes& c, const Target& target, double rate) const;
};

/// The most parts that its depth may be split in. Adding them up must stay cheap beside each part.
int most_parts_of(const ContractionSizes& c);

/// In the order of preference.
std::vector<Tile> tiles_for(const ContractionSizes& c, int element_bytes, const Target& target);

}  // namespace turnout::kernels
