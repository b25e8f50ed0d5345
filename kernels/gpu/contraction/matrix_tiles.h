// How a contraction is shared out among matrix units. The schedule follows this, and the planner
// prices it.
#pragma once

#include "kernels/contraction.h"

namespace turnout::kernels {

/// The part of the result that one group of threads computes, and its slab of the depth.
struct MatrixTile {
  static constexpr std::string_view algorithm = "matrix-tiles";
  static constexpr int warpgroup = 128;  // threads

  int rows, columns, depth;
  int stages;  // the slabs that shared memory holds
  int threads;
  int resident;  // the groups that a multiprocessor holds
  /// If not 0, a group is persistent: its last warpgroup copies, and the others work on so many
  /// tiles at once.
  int turns = 0;
  int most_parts = 1;
  /// Whether the whole group multiplies, in a way that the driver chooses.
  bool as_group = false;
  TURNOUT_FIELDS(rows, columns, depth, stages, threads, resident, turns, most_parts, as_group)

  /// The warpgroups that share a tile of a persistent group.
  int sharers() const { return ((threads / warpgroup) - 1) / turns; }
  /// The threads that bring in the slabs.
  int readers() const { return turns == 0 ? threads : warpgroup; }
  /// Whether several slabs are on their way at once.
  bool is_buffered() const { return stages > 2; }
  Size count(const ContractionSizes& c) const;
  Size slabs(const ContractionSizes& c) const { return ceil_divide(c.taps * c.depth, depth); }
  /// Into how many parts the depth is split, so that the groups fill the device.
  Size parts(const ContractionSizes& c, const Target& target) const;
  /// The work of the busiest multiprocessor, as the operations that its matrix units could do in
  /// that time.
  Size effort(const ContractionSizes& c, const Target& target) const;
  /// What to rank tiles by. Open rows count mostly as typical, but may also turn out many.
  double estimate(const ContractionSizes& c, const Target& target) const;
};

/// What the layouts of a contraction allow.
struct TileAccess {
  bool in_vectors = true;  // both operands, in the type that the units take
  bool has_whole_columns = true;
};

std::vector<MatrixTile> matrix_tiles(const ContractionSizes& c, const Target& target,
                                     const TileAccess& access);
/// The one of which a multiprocessor holds the most.
MatrixTile smallest_matrix_tile(const Target& target);
/// For bytes, counted in pairs. Those that `add_apart` need a second set of sums.
std::vector<MatrixTile> byte_tiles(const ContractionSizes& c, const Target& target, bool add_apart);

}  // namespace turnout::kernels
