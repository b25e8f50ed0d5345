#include "kernels/gpu/contraction/matrix_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/gpu/contraction/tiles.h"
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

// clang-format off
constexpr auto persistent_tiles = std::to_array<MatrixTile>({
    {128, 256, 64, 4, 384, 1, 1}, {256, 128, 64, 4, 384, 1, 1}, {128, 192, 64, 5, 384, 1, 1},
    {128, 160, 64, 6, 384, 1, 1}, {128, 128, 64, 6, 384, 1, 1}, {128, 96, 64, 6, 384, 1, 1},
    {256, 64, 64, 5, 384, 1, 1},  {128, 64, 64, 8, 384, 1, 1},
    {128, 192, 64, 5, 384, 1, 2}, {128, 160, 64, 6, 384, 1, 2}, {128, 128, 64, 6, 384, 1, 2},
    {128, 96, 64, 7, 384, 1, 2},  {64, 256, 64, 5, 384, 1, 2},
    {128, 64, 64, 4, 256, 2, 1},  {64, 128, 64, 4, 256, 2, 1},  {64, 96, 64, 5, 256, 2, 1},
    {64, 64, 64, 6, 256, 2, 1},   {128, 32, 64, 5, 256, 2, 1},  {64, 32, 64, 8, 256, 2, 1},
    {64, 64, 64, 4, 256, 3, 1},   {64, 32, 64, 4, 256, 4, 1}});
// clang-format on

/// Its constants are nanoseconds of one multiprocessor of an H200.
Size effort_of_warpgroups(const MatrixTile& tile, const ContractionSizes& c, const Target& target) {
  constexpr double operations = 5650;  // in a nanosecond
  constexpr double fetched_bytes = 80;
  const auto effort = [](double nanoseconds) {
    return Size(std::llround(nanoseconds * operations));
  };
  const auto inside = [](int length, const Size& extent) {
    return static_cast<double>(std::min<int64_t>(length, extent.bounds().high));
  };
  const Size parts = tile.parts(c, target);
  const Size slabs = ceil_divide(tile.slabs(c), parts);
  const Size tiles = ceil_divide(tile.count(c) * parts, target.limits.units);
  const double rows = inside(tile.rows, c.rows);
  const double columns = inside(tile.columns, c.columns);
  const double slab =
      2 * tile.depth *
      std::max(tile.rows * tile.columns / operations, (rows + columns) / fetched_bytes);
  const double finish =
      rows * tile.columns * std::max(0.076, 0.03 + (0.003 * static_cast<double>(c.epilogue_cost)));
  const Size products = slabs * effort(slab);
  // With few stages, a group that is alone waits for each slab.
  const Size waiting =
      ceil_divide(tiles, tile.resident) * slabs * effort(700.0 / (tile.stages - 1));
  Size whole;
  if (tile.turns == 0) {
    const double ends = 1000 + (1.25 * finish);
    whole = max(tiles * products, waiting) + (tiles - 1) * effort(ends / std::sqrt(tile.resident)) +
            effort(ends + 200);
  } else if (tile.turns == 1) {
    whole = max(tiles * products, waiting) + (tiles - 1) * effort(100 + (finish / tile.resident)) +
            effort(1500 + finish);
  } else {
    const Size each = max(slabs * effort(1.04 * slab), slabs * effort(slab / 2) + effort(finish));
    whole = products + (tiles - 1) * each + effort(1500 + (1.8 * finish));
  }
  const Size adding =
      effort(2000) + parts * c.batches * c.rows * c.columns * effort(0.3 / target.limits.units);
  return whole + is_positive(parts - 1) * adding;
}

}  // namespace

Size MatrixTile::count(const ContractionSizes& c) const {
  return c.batches * ceil_divide(c.rows, rows) * ceil_divide(c.columns, columns);
}

Size MatrixTile::parts(const ContractionSizes& c, const Target& target) const {
  if (turns != 0) return most_parts;
  // The kernel that adds the parts takes as long as many slabs do, if they come in the background.
  const int least_in_part = is_buffered() ? 256 : 128;
  const int least_to_split = 4 * least_in_part;
  const Size total = c.taps * c.depth;
  const Size wanted =
      min(floor_divide(target.limits.units * (is_buffered() ? 1 : 2), max(count(c), 1)),
          min(floor_divide(total, least_in_part), most_parts));
  Size parts = max(wanted * is_positive(total - least_to_split), 1);
  if (!parts.is_constant() || !total.is_constant() || total == 0) return parts;
  return ceil_divide(slabs(c), ceil_divide(slabs(c), parts));  // leaves none empty
}

double MatrixTile::estimate(const ContractionSizes& c, const Target& target) const {
  ContractionSizes sizes = c.typical();
  const auto usual = static_cast<double>(effort(sizes, target).value());
  if (c.rows.is_constant()) return usual;
  sizes.rows = std::min(c.rows.bounds().high, std::max<int64_t>(sizes.rows.value(), 4096));
  return std::cbrt(usual * usual * static_cast<double>(effort(sizes, target).value()));
}

Size MatrixTile::effort(const ContractionSizes& c, const Target& target) const {
  if (target.has(warpgroup_feature)) return effort_of_warpgroups(*this, c, target);
  const int per_byte = 55;  // that a group fetches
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

std::vector<MatrixTile> matrix_tiles(const ContractionSizes& c, const Target& target,
                                     const TileAccess& access) {
  const int most_parts = most_parts_of(c);
  std::vector<MatrixTile> tiles;
  for (MatrixTile tile : tiles_for(target)) {
    tile.most_parts = most_parts;
    tiles.push_back(tile);
  }
  // They are as fast as the subgroups' on an H200, so they follow those.
  for (std::size_t i = 0, count = target.has(group_matrices_feature) ? tiles.size() : 0; i < count;
       ++i) {
    MatrixTile tile = tiles[i];
    tile.as_group = true;
    if (tile.stages == 1) tiles.push_back(tile);
  }
  if (!target.has(warpgroup_feature) || !access.in_vectors) return tiles;
  for (MatrixTile tile : persistent_tiles) {
    if (!access.has_whole_columns && tile.columns % 64 != 0) continue;
    tiles.push_back(tile);
    // Parts are equal, and only serve to fill the device.
    const int64_t room =
        target.limits.units * tile.resident / std::max<int64_t>(typical_value(tile.count(c)), 1);
    const int64_t most = std::min({room, int64_t{most_parts}, typical_value(tile.slabs(c)) / 4});
    for (int parts = static_cast<int>(most), found = 0; tile.turns == 1 && parts > 1 && found < 4;
         --parts) {
      if (!tile.slabs(c).divisible_by(parts)) continue;
      tile.most_parts = parts;
      tiles.push_back(tile);
      ++found;
    }
  }
  return tiles;
}

std::vector<MatrixTile> byte_tiles(const ContractionSizes& c, const Target& target,
                                   bool add_apart) {
  std::vector<MatrixTile> tiles = matrix_tiles(c, target, {});
  std::erase_if(tiles, [&](const MatrixTile& tile) {
    if (tile.turns == 0) return true;
    const int sums = tile.rows * tile.columns / MatrixTile::warpgroup / tile.sharers();
    return add_apart && (tile.turns == 2 || sums * tile.resident > 96);
  });
  return tiles;
}

MatrixTile smallest_matrix_tile(const Target& target) {
  return std::ranges::min(tiles_for(target), {}, [](const MatrixTile& tile) {
    return std::pair(tile.rows * tile.columns, -tile.resident);
  });
}

}  // namespace turnout::kernels
