// PyTorch's functions that change the size of an image.
#include <cmath>

#include "ops/images/resampling.h"
#include "ops/images/sampling.h"
#include "turnout/nn.h"

namespace turnout::nn {
namespace {

/// One entry for each spatial axis.
template <typename List>
List per_axis(std::string_view name, const Tensor& x, List list) {
  require(x.ndim() > 2, "{}: expected [batch, channels, space...], found {}", name, x.shape());
  if (list.size() == 1) list.assign(x.ndim() - 2, typename List::value_type(list[0]));
  require(std::ssize(list) == x.ndim() - 2, "{}: {} entries do not suit {} spatial axes", name,
          list.size(), x.ndim() - 2);
  return list;
}

/// The simplest fraction that is as good as `scale`, from its continued fraction. Positions are
/// then worked out in integers.
std::pair<int64_t, int64_t> fraction_of(double scale) {
  constexpr double most = 1 << 24;
  require(scale >= 1 / most && scale <= most, "interpolate: cannot scale by {}", scale);
  std::pair<int64_t, int64_t> earlier = {1, 0};
  std::pair<int64_t, int64_t> found = {static_cast<int64_t>(scale), 1};
  for (double rest = scale - std::floor(scale); rest * most >= static_cast<double>(found.second);) {
    const auto term = static_cast<int64_t>(1 / rest);
    rest = (1 / rest) - static_cast<double>(term);
    earlier = std::exchange(
        found, {(term * found.first) + earlier.first, (term * found.second) + earlier.second});
  }
  return found;
}

/// Window i reaches from floor(i n / count) to ceil((i + 1) n / count).
Tensor pool_axis(Op combine, const Tensor& x, int64_t axis, const Integer& count) {
  const Integer& extent = x.extent(axis);
  const Extents within = {axis + 1};
  if (is_certain(count == 1) || is_certain(extent % count == 0)) {
    const Tensor windows = split_axis(x, axis, count);
    return combine == Op::add ? mean(windows, within) : max(windows, within);
  }
  const Tensor first = quotient(count_to(count, 1) * extent, count);
  const Tensor end = quotient((count_to(count, 1) + 1) * extent + (count - 1), count);
  const Tensor places = first + count_to(extent / count + 2);
  const int64_t later = x.ndim() - 1 - axis;
  Tensor windows = take(x, minimum(places, end - 1), axis);
  if (is_inexact(x.dtype()))
    windows = where(append_axes(places < end, later), windows, combine == Op::add ? 0 : -INFINITY);
  if (combine != Op::add) return max(windows, within);
  return sum(windows, within) / append_axes(astype(flatten(end - first), x.dtype()), later);
}

Tensor adaptive_pool(std::string_view name, Op combine, const Tensor& x, const Integers& size,
                     std::optional<int64_t> dimensions = {}) {
  require(!dimensions || x.ndim() == *dimensions + 2, "{}{}d: the input has {} dimensions, not {}",
          name, dimensions.value_or(0), x.ndim(), dimensions.value_or(0) + 2);
  const Integers counts = per_axis(name, x, size);
  Tensor y = combine == Op::add ? to_compute_type(x) : widen(x);
  for (int64_t axis = x.ndim(); axis-- > 2;) {
    require(both(counts[axis - 2] > 0, x.extent(axis) > 0), "{}: cannot pool {} to {}", name,
            x.shape(), counts);
    y = pool_axis(combine, y, axis, counts[axis - 2]);
  }
  return astype(y, combine == Op::add ? as_float(x.dtype()) : x.dtype());
}

Resampling resampling_of(const Tensor& x, const InterpolateOptions& options) {
  const std::string& mode = options.mode;
  if (mode == "nearest" || mode == "nearest-exact" || mode == "area") {
    require(!options.align_corners && !options.antialias,
            "interpolate: the mode {} takes neither align_corners nor antialias", mode);
    return {"nearest", mode == "nearest" ? "asymmetric" : "tf_half_pixel_for_nn", "floor"};
  }
  const int64_t axes = x.ndim() - 2;
  require(mode == "linear" || (axes == 2 && (mode == "bilinear" || mode == "bicubic")) ||
              (axes == 3 && mode == "trilinear"),
          "interpolate: '{}' is no mode for {} spatial axes", mode, axes);
  require(!options.align_corners || !options.antialias, ErrorCode::unsupported,
          "interpolate: antialias does not go with align_corners");
  return {.mode = mode == "bicubic" ? "cubic" : "linear",
          .coordinates = options.align_corners ? "align_corners" : "half_pixel",
          .cubic_coefficient = options.antialias ? -0.5 : -0.75,
          .antialias = options.antialias,
          .exclude_outside = options.antialias};
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr std::string_view name = "interpolate";
  require(options.size.empty() != options.scale_factor.empty(),
          "{}: give either a size or a scale_factor", name);
  std::vector<ResizedAxis> targets;
  Integers lengths;
  for (int64_t axis = 2; axis < std::max<int64_t>(x.ndim(), 3); ++axis) {
    if (options.size.empty()) {
      const auto [up, down] = fraction_of(per_axis(name, x, options.scale_factor)[axis - 2]);
      targets.push_back({x.extent(axis) * up / down, up, down});
    } else {
      const Integer length = per_axis(name, x, options.size)[axis - 2];
      targets.push_back({length, length, x.extent(axis)});
    }
    lengths.emplace_back(targets.back().length);
    require(both(lengths.back() > 0, x.extent(axis) > 0), "{}: cannot resize {} elements to {}",
            name, x.extent(axis), lengths.back());
  }
  const Resampling how = resampling_of(x, options);
  if (options.mode == "area") return adaptive_avg_pool(x, lengths);
  const bool blends = how.mode != "nearest";
  ResizedAxes changed;
  for (int64_t axis = x.ndim(); axis-- > 2;) {
    if (!targets[axis - 2].keeps(x.extent(axis))) changed.emplace_back(axis, targets[axis - 2]);
  }
  const Tensor y = resample(blends ? to_compute_type(x) : x, changed, how);
  return blends ? astype(y, as_float(x.dtype())) : y;
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, std::string_view mode,
                   std::string_view padding_mode, bool align_corners) {
  const int64_t rank = x.ndim() - 2;
  require(rank < 1 || grid.ndim() != x.ndim()
              ? Truth(false)
              : both(grid.extent(0) == x.extent(0), grid.extent(-1) == rank),
          "grid_sample: expected [batch, channels, space...] and [batch, space..., coordinates], "
          "found {} and {}",
          x.shape(), grid.shape());
  require(mode == "bilinear" || mode == "nearest" || mode == "bicubic",
          "grid_sample: the mode is bilinear, nearest or bicubic, not '{}'", mode);
  require(padding_mode == "zeros" || padding_mode == "border" || padding_mode == "reflection",
          "grid_sample: the padding is zeros, border or reflection, not '{}'", padding_mode);
  if (mode.starts_with("bi")) mode.remove_prefix(2);
  return sample_grid(to_float(x), to_compute_type(grid), mode, padding_mode, align_corners);
}

#define TURNOUT_DEFINE(suffix, ...)                                                        \
  Tensor adaptive_max_pool##suffix(const Tensor& x, const Integers& output_size) {         \
    return adaptive_pool("adaptive_max_pool", Op::maximum, x, output_size, {__VA_ARGS__}); \
  }                                                                                        \
  Tensor adaptive_avg_pool##suffix(const Tensor& x, const Integers& output_size) {         \
    return adaptive_pool("adaptive_avg_pool", Op::add, x, output_size, {__VA_ARGS__});     \
  }
TURNOUT_DEFINE(, )
TURNOUT_DEFINE(1d, 1)
TURNOUT_DEFINE(2d, 2)
TURNOUT_DEFINE(3d, 3)
#undef TURNOUT_DEFINE

}  // namespace turnout::nn
