#pragma once

#include <numeric>

#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/matrix_tiles.h"

namespace turnout::kernels {

/// Numbers the tiles of a contraction. Those that are computed at the same time lie in a band of
/// rows, so that they share both operands in the cache.
class TileOrder {
 public:
  struct Place {
    Register part, batch, first_row, first_column;
  };

  TileOrder(const ContractionSizes& c, const MatrixTile& tile, Size depth_parts)
      : parts(std::move(depth_parts)), tile_(tile) {
    const Size down = ceil_divide(c.rows, tile.rows);
    const Size across = ceil_divide(c.columns, tile.columns);
    if (down.is_constant() && typical_value(across) > 16) band_ = std::gcd(down.value(), 16);
    axes_ = {{"part", parts},
             {"batch", c.batches},
             {"band", floor_divide(down, band_)},
             {"across", across},
             {"down", band_}};
  }

  Size count() const { return element_count(extents_of(axes_)); }

  Place place(const Register& number) const {
    const Variables at = Point{}.at(axes_, number).variables;
    return {at.at("part"), at.at("batch"),
            (at.at("band") * number.builder->index(band_) + at.at("down")) * tile_.rows,
            at.at("across") * tile_.columns};
  }

  Size parts;  // of the depth

 private:
  MatrixTile tile_;
  int64_t band_ = 1;
  std::vector<Axis> axes_;
};

}  // namespace turnout::kernels
