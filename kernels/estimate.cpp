#include "kernels/estimate.h"

#include <cmath>

#include "kernels/gpu/contraction/matrix_tiles.h"
#include "kernels/gpu/contraction/tiles.h"

namespace turnout::kernels {
namespace {

Size in_tiles(const Product& product, const Target& target, double rate) {
  return tiles_for(product.sizes, product.element_bytes, target)[0].time(product.sizes, target,
                                                                         rate);
}

Size in_matrix_tiles(const Product& product, const Target& target, double rate) {
  const TileAccess access{product.sizes.depth.divisible_by(8)};
  const MatrixTile best = std::ranges::min(
      matrix_tiles(product.sizes, target, access), {},
      [&](const MatrixTile& tile) { return tile.estimate(product.sizes, target); });
  // Element by element, a slab takes many times the instructions.
  return duration(best.effort(product.sizes, target) * (access.in_vectors ? 1 : 3),
                  rate / target.limits.units);
}

Size in_byte_tiles(const Product& product, const Target& target, double rate) {
  ContractionSizes pairs = product.sizes;
  pairs.depth = floor_divide(pairs.depth, 2);
  return in_matrix_tiles({pairs, 2}, target, rate);
}

struct Model {
  std::string_view entry;
  Size (*time)(const Product&, const Target&, double rate);  // may be null
  int64_t streamed_rows = 0, streamed_fixed_rows = streamed_rows;
};

const Model* model_of(std::string_view entry) {
  static constexpr auto models = std::to_array<Model>({
      {"gpu_contraction", in_tiles},
      {"gpu_columns", in_tiles, few_rows, few_fixed_rows},
      {"gpu_matrix_contraction", in_matrix_tiles},
      {"gpu_matrix_pixel_sums", in_matrix_tiles},
      {"gpu_panels", nullptr, few_rows},
      {"gpu_byte_panels", nullptr, few_rows},
      {"gpu_rounded_panels", nullptr, few_rows},
      {"gpu_rounded_columns", nullptr, few_rows},
      {"gpu_byte_contraction", in_byte_tiles},
      {"gpu_matrix_columns", in_matrix_tiles, few_rows, few_fixed_rows},
  });
  const auto* found = std::ranges::find(models, entry, &Model::entry);
  return found == models.end() ? nullptr : found;
}

}  // namespace

Size duration(const Size& operations, double per_second) {
  // The divisor keeps three digits, and the product stays as far from overflow as that allows.
  const double per_nanosecond = std::min(per_second * 1e-9, 1e15);
  int64_t scale = 1;
  while (scale < 4096 && per_nanosecond * static_cast<double>(scale) < 256) scale *= 4;
  return floor_divide(
      operations * scale,
      std::max<int64_t>(std::llround(per_nanosecond * static_cast<double>(scale)), 1));
}

std::optional<Size> estimate(std::string_view entry, const Product& product, const Target& target,
                             double rate) {
  const Model* model = model_of(entry);
  return model && model->time ? std::optional(model->time(product, target, rate)) : std::nullopt;
}

int64_t streamed_rows(std::string_view entry, const Size& rows) {
  const Model* model = model_of(entry);
  if (!model) return 0;
  return rows.is_constant() ? model->streamed_fixed_rows : model->streamed_rows;
}

}  // namespace turnout::kernels
