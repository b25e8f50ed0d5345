#include "kernels/gpu/contraction/matrix_tiles.h"

#include <algorithm>
#include <array>

#include "kernels/gpu/schedules.h"

namespace turnout::kernels {
namespace {

std::span<const MatrixTile> tiles_for(const Target& target) {
  static constexpr auto warpgroups = std::to_array<MatrixTile>({{128, 128, 64, 3, 256, 2},
                                                                {128, 256, 64, 4, 256, 1},
                                                                {128, 192, 64, 4, 256, 1},
                                                                {128, 64, 64, 3, 256, 3},
                                                                {64, 128, 64, 3, 128, 3},
                                                                {64, 64, 64, 3, 128, 4},
                                                                {64, 64, 64, 6, 128, 2}});
  // Within 99 KiB, which every device with these instructions gives a group.
  static constexpr auto warps = std::to_array<MatrixTile>(
      {{128, 128, 32, 4, 256, 2}, {128, 64, 32, 4, 128, 3}, {64, 64, 64, 4, 128, 3}});
  // Units of the usual shape come with 48 KiB, and the others with 32, which the last tile needs.
  static constexpr auto subgroups = std::to_array<MatrixTile>({{128, 128, 64, 1, 128, 2},
                                                               {128, 128, 32, 2, 128, 2},
                                                               {64, 128, 64, 1, 128, 3},
                                                               {64, 64, 64, 1, 128, 4}});
  if (target.has(warpgroup_feature)) return warpgroups;
  if (target.descriptor().matrices == MatrixAccess::fragments) return warps;
  return std::span(subgroups).last(target.limits.matrices == MatrixShape{} ? subgroups.size() : 1);
}

}  // namespace

Size MatrixTile::count(const ContractionSizes& c) const {
  return c.batches * ceil_divide(c.rows, rows) * ceil_divide(c.columns, columns);
}

Size MatrixTile::parts(const ContractionSizes& c, const Target& target) const {
  // The kernel that adds the parts takes as long as many slabs do, if they come in the background.
  const int least_in_part = is_buffered() ? 256 : 128;
  const int least_to_split = 4 * least_in_part;
  constexpr int most_parts = 16;
  const Size total = c.taps * c.depth;
  const Size wanted =
      min(floor_divide(target.limits.units * (is_buffered() ? 1 : 2), max(count(c), 1)),
          min(floor_divide(total, least_in_part), most_parts));
  Size parts = max(wanted * is_positive(total - least_to_split), 1);
  if (!parts.is_constant() || !total.is_constant() || total == 0) return parts;
  return ceil_divide(slabs(c), ceil_divide(slabs(c), parts));  // leaves none empty
}

Size MatrixTile::effort(const ContractionSizes& c, const Target& target) const {
  const int per_byte = target.has(warpgroup_feature) ? 80 : 55;  // that a group fetches
  const int per_result = 400;
  const int launch = 16'000'000;
  const Size split = parts(c, target);
  const Size groups = ceil_divide(count(c) * split, target.limits.units);
  const int slab = 2 * depth * std::max(rows * columns, (rows + columns) * per_byte);
  // One group's start and end overlap with the products of the others beside it.
  const Size ends = ceil_divide(groups, resident) * (launch / 4) +
                    groups * (rows * columns * per_result / resident);
  // Without a ring of stages, a group that is left alone waits for as long as it multiplies.
  const Size alone =
      is_buffered() ? 0 : is_positive(2 - (groups - floor_divide(groups - 1, resident) * resident));
  return (groups + alone) * ceil_divide(slabs(c), split) * slab + ends +
         is_positive(split - 1) * launch;
}

MatrixTile choose_matrix_tile(const ContractionSizes& c, const Target& target, int shape) {
  const std::span<const MatrixTile> tiles = tiles_for(target);
  if (shape != 0) return tiles[(shape - 1) % tiles.size()];
  ContractionSizes typical;
  for (Size ContractionSizes::* size :
       {&ContractionSizes::batches, &ContractionSizes::rows, &ContractionSizes::columns,
        &ContractionSizes::taps, &ContractionSizes::depth}) {
    typical.*size = typical_value(c.*size);
  }
  return *std::ranges::min_element(
      tiles, {}, [&](const MatrixTile& tile) { return tile.effort(typical, target).value(); });
}

MatrixTile smallest_matrix_tile(const Target& target) {
  return std::ranges::min(tiles_for(target), {}, [](const MatrixTile& tile) {
    return std::pair(tile.rows * tile.columns, -tile.resident);
  });
}

}  // namespace turnout::kernels
