#include "kernels/gpu/contraction/tiles.h"

#include <algorithm>
#include <cmath>

namespace turnout::kernels {

int most_parts_of(const ContractionSizes& c) {
  return static_cast<int>(std::clamp<int64_t>(typical_value(c.taps * c.depth) / 1024, 16, 256));
}

Size Tile::count(const ContractionSizes& c) const {
  return c.batches * ceil_divide(c.rows, rows) * ceil_divide(c.columns, columns);
}

Size Tile::parts(const ContractionSizes& c, const Limits& limits) const {
  const Size slabs = ceil_divide(c.taps * c.depth, depth);
  const int threads_to_fill = limits.units * 512;
  const int least_slabs = 64 / depth;
  const Size wanted = floor_divide(threads_to_fill / threads(), max(count(c), 1));
  Size parts = max(min(min(wanted, floor_divide(slabs, least_slabs)), most_parts_of(c)), 1);
  if (!parts.is_constant() || !slabs.is_constant() || slabs == 0) return parts;
  return ceil_divide(slabs, ceil_divide(slabs, parts));  // leaves none empty
}

// It computes whole tiles, slab by slab, and with too few of them it waits for each slab to arrive.
Size Tile::time(const ContractionSizes& c, const Target& target, double rate) const {
  const auto nanoseconds = [](double seconds) { return Size(std::llround(seconds * 1e9)); };
  const Limits& limits = target.limits;
  const double launch = target.rates.launch_seconds;
  const Size split = parts(c, limits);
  const Size groups = ceil_divide(count(c) * split, limits.units);
  const Size slabs = ceil_divide(ceil_divide(c.taps * c.depth, depth), split);
  // A thread that holds less of the tile loads more for each product.
  const double slowdown = 0.7 + (1.2 / thread_rows) + (1.2 / thread_columns);
  const Size slab = nanoseconds(2 * rows * columns * depth * slowdown * limits.units / rate);
  const Size finish =
      nanoseconds(static_cast<double>(c.epilogue_cost) * rows * columns * limits.units / rate);
  return slabs * max(groups * slab, nanoseconds(launch / 2)) + groups * finish +
         is_positive(split - 1) * nanoseconds(2 * launch);
}

std::vector<Tile> tiles_for(const ContractionSizes& c, int element_bytes, const Target& target) {
  // 64-bit elements leave room in shared memory and in registers only for smaller tiles.
  const bool is_wide = element_bytes == 8;
  if (!target.has("medium_groups")) return {{is_wide ? 16 : 32, 32, 16, 2, 4}};
  using Tiles = std::vector<Tile>;
  Tiles tiles = is_wide ? Tiles{{64, 64, 8, 8, 4},  {128, 64, 8, 8, 4}, {32, 32, 16, 2, 4},
                                {64, 32, 16, 4, 4}, {32, 64, 16, 4, 4}, {16, 64, 16, 2, 4},
                                {16, 32, 16, 2, 4}}
                        : Tiles{{128, 64, 16, 8, 8},
                                {64, 64, 16, 8, 4},
                                {32, 64, 16, 4, 4},
                                {32, 32, 16, 2, 4},
                                {64, 32, 16, 4, 4}};
  // A large tile must give every multiprocessor work.
  const auto preferred = std::ranges::find_if(tiles, [&](const Tile& tile) {
    if (tile.columns > 32 && provably_at_most(c.columns, 32)) return false;
    return tile.rows == 32 ||
           (typical_value(tile.count(c)) >= 2 * target.limits.units &&
            typical_value(c.rows) >= tile.rows && typical_value(c.columns) >= tile.columns);
  });
  std::rotate(tiles.begin(), preferred, preferred + 1);
  return tiles;
}

}  // namespace turnout::kernels
