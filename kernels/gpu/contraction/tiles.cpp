#include "kernels/gpu/contraction/tiles.h"

#include <array>

#include "kernels/gpu/schedules.h"

namespace turnout::kernels {

Size Tile::count(const ContractionSizes& c) const {
  return c.batches * ceil_divide(c.rows, rows) * ceil_divide(c.columns, columns);
}

Size Tile::parts(const ContractionSizes& c, const Limits& limits) const {
  const Size slabs = ceil_divide(c.taps * c.depth, depth);
  const int threads_to_fill = limits.units * 512;
  const int least_slabs = 64 / depth;
  constexpr int most_parts = 16;
  const Size wanted = floor_divide(threads_to_fill / threads(), max(count(c), 1));
  Size parts = max(min(min(wanted, floor_divide(slabs, least_slabs)), most_parts), 1);
  if (!parts.is_constant() || !slabs.is_constant() || slabs == 0) return parts;
  return ceil_divide(slabs, ceil_divide(slabs, parts));  // leaves none empty
}

Tile choose_tile(const ContractionSizes& c, int element_bytes, const Target& target, int shape) {
  const Limits& limits = target.limits;
  using Shapes = std::array<Tile, gpu_tile_shapes - 1>;
  constexpr Shapes narrow = {{{128, 64, 16, 8, 8},
                              {64, 64, 16, 8, 4},
                              {32, 64, 16, 4, 4},
                              {64, 32, 16, 4, 4},
                              {32, 32, 16, 2, 4}}};
  // 64-bit elements leave room in shared memory and in registers only for smaller tiles.
  constexpr Shapes wide = {{{64, 32, 16, 4, 4},
                            {32, 64, 16, 4, 4},
                            {32, 32, 16, 4, 4},
                            {16, 64, 16, 2, 4},
                            {16, 32, 16, 2, 4}}};
  if (!target.has("medium_groups")) return element_bytes == 8 ? wide.back() : narrow.back();
  if (shape != 0) return (element_bytes == 8 ? wide : narrow).at(shape - 1);
  if (element_bytes == 8 || provably_at_most(c.columns, 32)) return {32, 32, 16, 2, 4};
  for (const Tile tile : {Tile{128, 64, 16, 8, 8}, Tile{64, 64, 16, 8, 4}}) {
    if (typical_value(tile.count(c)) >= 2 * limits.units && typical_value(c.rows) >= tile.rows &&
        typical_value(c.columns) >= tile.columns) {
      return tile;
    }
  }
  return {32, 64, 16, 4, 4};
}

}  // namespace turnout::kernels
