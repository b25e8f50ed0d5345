// Chooses between the sorts.
#include <cmath>

#include "kernels/gpu/gpu_builder.h"
#include "kernels/gpu/schedules.h"
#include "kernels/gpu/sort/sorts.h"
#include "kernels/schedule.h"

namespace turnout::kernels {
namespace {

struct SortShape {
  static constexpr std::string_view algorithm = "sort";

  int radix;  // 0 for merging
  int tile;   // the keys that a merge sort begins with, or the threads of a radix sort
  TURNOUT_FIELDS(radix, tile)
};

/// In microseconds, on a GPU of 128 multiprocessors.
double estimate(const SortShape& shape, const Sorting& s) {
  const auto length = static_cast<double>(std::max<int64_t>(typical_value(s.length), 2));
  const auto rows = static_cast<double>(typical_value(s.rows));
  const double words = byte_width(s.dtype) / 4.0;
  if (shape.radix != 0) {
    const double keys = rows * std::ceil(length / (15.0 * shape.tile)) * 15 * shape.tile;
    return s.unordered_bytes *
           (7 + (keys * (4.4e-6 + (1e-9 * shape.tile)) * (1 + words)) + (rows * 0.2));
  }
  const double levels = std::log2(std::min<double>(length, shape.tile));
  const double merges = std::max(std::ceil(std::log2(length / shape.tile)), 0.0);
  return (levels * levels * (0.1 + (rows * length * 1.5e-7 * (1 + words)))) +
         (merges * (6 + (rows * length * 4e-6 * (1 + words))));
}

}  // namespace

Routine gpu_sort(const Request& request) {
  const Sorting s(request);
  std::vector<SortShape> shapes = {{0, 1024}};
  for (const int threads : {256, 128}) {
    // A radix sort counts in 32 bits.
    const bool is_countable = s.length.bounds().high == Interval::unbounded ||
                              provably_at_most(s.rows * s.length, INT32_MAX / 64);
    if (threads <= most_threads(request.target) && is_countable &&
        !provably_at_most(s.length, 1024) &&
        radix_shared_bytes(s.dtype, threads) <= most_shared_bytes(request.target) &&
        !exceeds_narrow_indices(request) && typical_value(s.length) >= 4096)
      shapes.push_back({256, threads});
  }
  Routine routine;
  const SortShape shape =
      choose(request, routine, shapes, [&](const SortShape& each) { return estimate(each, s); });
  (shape.radix == 0 ? add_merge_sort : add_radix_sort)(request, s, shape.tile, routine);
  return routine;
}

}  // namespace turnout::kernels
