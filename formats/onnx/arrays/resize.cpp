// Resize and Upsample: which axes change, and to what length.
#include <array>
#include <cmath>

#include "formats/onnx/operators.h"
#include "ir/constants.h"
#include "ops/images/resampling.h"

namespace turnout::onnx {
namespace {

using Targets = std::vector<ResizedAxis>;

/// An element of a vector, if it is a constant. Exporters join constant scales and computed ones.
std::optional<double> constant_element(Value vector, int64_t position) {
  const Graph& graph = lazy::Building::innermost()->builder().graph();
  if (is_constant(graph, vector)) return constant_array(graph, vector).real(position);
  if (graph.node(vector).op != Op::concat) return std::nullopt;
  for (const Value part : graph.node(vector).inputs) {
    const Size& length = graph.type(part).shape[0];
    if (!length.is_constant()) break;
    if (position < length.value()) return constant_element(part, position);
    position -= length.value();
  }
  return std::nullopt;
}

/// A scale stands for the first convergent of its continued fraction that rounds to it: 0.7 is
/// 7/10, though the float is a little less.
ResizedAxis scaled_by_constant(const Size& extent, double scale) {
  expect(scale >= 0x1p-24 && scale <= 0x1p24, "a scale of {} is out of range", scale);
  std::array<int64_t, 2> up = {0, 1};
  std::array<int64_t, 2> down = {1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<int64_t>(rest);
    up = {up[1], (whole * up[1]) + up[0]};
    down = {down[1], (whole * down[1]) + down[0]};
    const double quotient = static_cast<double>(up[1]) / static_cast<double>(down[1]);
    if (static_cast<float>(quotient) == static_cast<float>(scale)) break;
  }
  return {floor_divide(extent * up[1], down[1]), up[1], down[1]};
}

Targets from_scales(const Tensor& given, const Shape& extents) {
  expect(given.dtype() == DType::f32, "the scales are {}, not f32", given.dtype());
  const Tensor scales = with_shape(given, {std::ssize(extents)}, "the scales");
  Shape lengths;
  Targets targets;
  for (int64_t i = 0; i < std::ssize(extents); ++i) {
    if (const std::optional<double> fixed = constant_element(lazy::graph_value(scales), i)) {
      targets.push_back(scaled_by_constant(extents[i], *fixed));
      continue;
    }
    if (lengths.empty()) {
      const Tensor all = astype(stack(Tensors(extents.begin(), extents.end())), DType::f32);
      lengths = lazy::read_sizes(astype(floor(all * scales), DType::i64), 0);
    }
    targets.push_back({lengths[i], 1, 1, picked(scales, 0, i)});
  }
  return targets;
}

Targets from_sizes(const Shape& sizes, const Shape& extents, std::string_view policy) {
  expect(sizes.size() == extents.size(), "expected {} sizes, found {}", extents.size(),
         sizes.size());
  Targets targets;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    targets.push_back({sizes[i], sizes[i], extents[i]});
  if (policy == "stretch" || targets.empty()) return targets;
  // All axes take the least scale, or the greatest.
  Size up = sizes[0];
  Size down = extents[0];
  for (std::size_t i = 1; i < sizes.size(); ++i) {
    const Size excess = up * extents[i] - sizes[i] * down;
    const Size replaces = is_positive(policy == "not_larger" ? excess : -excess);
    up = max(up + replaces * (sizes[i] - up), 0);
    down = max(down + replaces * (extents[i] - down), 0);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i)
    targets[i] = {floor_divide(extents[i] * up * 2 + down, down * 2), up, down};
  return targets;
}

void add_regions(const Tensor& given, Targets& targets) {
  const int64_t count = std::ssize(targets);
  const Tensor ends = with_shape(given, {2 * count}, "the region of interest");
  for (int64_t i = 0; i < count; ++i) {
    const bool is_whole = constant_element(lazy::graph_value(ends), i) == 0.0 &&
                          constant_element(lazy::graph_value(ends), count + i) == 1.0;
    const Size& length = targets[i].length;
    if (is_whole && targets[i].keeps(length)) continue;
    targets[i].region = picked(reshape(widen(ends), {2, count}), 1, i);
  }
}

Tensor resize_axes(const Tensor& x, const Extents& axes, const Targets& targets,
                   const Resampling& how) {
  std::vector<std::size_t> changed;
  // As the convolutions around it have them. The few of a picture would fill no vector.
  bool channels_last = x.ndim() > 2 && !is_certain(x.extent(1) < 8);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (targets[i].keeps(x.extent(axes[i]))) continue;
    changed.push_back(i);
    channels_last = channels_last && axes[i] > 1;
  }
  if (changed.empty()) return x;
  // Each pass costs what it writes, and one along the last axis gathers. So those that shrink come
  // first, and the last axis is resized while the others are short.
  const auto turn = [&](std::size_t i) {
    const bool grows = is_likely(targets[i].length > x.extent(axes[i]));
    return std::pair(grows, grows && !channels_last ? -axes[i] : axes[i]);
  };
  std::ranges::sort(changed, {}, turn);
  const bool blends = how.mode != "nearest";
  const bool rounds = blends && !is_float(x.dtype());
  Tensor y = channels_last ? moveaxis(x, 1, -1) : x;
  if (blends)
    y = rounds ? astype(y, byte_width(x.dtype()) < 4 ? DType::f32 : DType::f64) : widen(y);
  ResizedAxes in_turn;
  for (const std::size_t i : changed)
    in_turn.emplace_back(axes[i] - (channels_last ? 1 : 0), targets[i]);
  y = resample(y, in_turn, how);
  y = astype(rounds ? round(y) : y, x.dtype());
  return channels_last ? moveaxis(y, -1, 1) : y;
}

Tensor upsample(Call& call) {
  const Tensor x = call.tensor(0);
  const auto from_attribute = [&] {
    const std::vector<double> scales = call.reals("scales");
    return Tensor(Array::of_reals(DType::f32, {std::ssize(scales)}, scales));
  };
  const Tensor scales = call.opset() < 9 ? from_attribute() : call.tensor(1);
  return resize_axes(x, axis_range(0, x.ndim()), from_scales(scales, x.shape()),
                     {call.choice("mode", {"nearest", "linear"}), "asymmetric", legacy_rounding});
}

Resampling read_resampling(Call& call) {
  return {call.choice("mode", {"nearest", "linear", "cubic"}),
          call.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          call.real("cubic_coeff_a", -0.75F),
          call.real("extrapolation_value", 0.0F),
          call.flag("antialias"),
          call.flag("exclude_outside")};
}

Tensor resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Tensor x = call.tensor(0);
  const Resampling how = read_resampling(call);
  Extents axes = call.integers("axes", axis_range(0, x.ndim()));
  normalize_axes(axes, x.ndim());  // refuses a repeated axis
  Shape extents;
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, x.ndim());
    extents.push_back(x.extent(axis));
  }
  const bool has_region = call.has_elements(1);
  expect(call.has_elements(2) != call.has_elements(3), "it needs either scales or sizes");
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Targets targets = call.has_elements(2) ? from_scales(call.tensor(2), extents)
                                         : from_sizes(call.shape(3), extents, policy);
  if (how.coordinates == "tf_crop_and_resize") {
    expect(has_region, "tf_crop_and_resize needs a region of interest");
    add_regions(call.tensor(1), targets);
  }
  return resize_axes(x, axes, targets, how);
}

const Family family{{"Resize", resize}, {"Upsample", upsample}};

}  // namespace

}  // namespace turnout::onnx
