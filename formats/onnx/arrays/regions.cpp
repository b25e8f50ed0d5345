// Operators that pool regions of interest. Their work is laid out as
// [regions, bin rows, bin columns, rows in a bin, columns in a bin, channels].
#include <cmath>

#include "formats/onnx/operators.h"
#include "ops/images/sampling.h"

namespace turnout::onnx {
namespace {

Tensor read_regions(Call& call, int64_t columns) {
  const Tensor regions = call.tensor(1, 2);
  return widen(with_shape(regions, {regions.extent(0), columns}, "the regions"));
}

Tensor roi_align(Call& call) {
  const Tensor x = call.tensor(0, 4);
  const Tensor regions = read_regions(call, 4);
  const Tensor images = with_shape(call.tensor(2), {regions.extent(0)}, "the batch indices");
  const bool centred =
      call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Tensor corners = (regions * call.real("spatial_scale", 1.0F)) - (centred ? 0.5 : 0.0);
  const Extents bins = {call.integer("output_height", 1), call.integer("output_width", 1)};
  const int64_t ratio = call.integer("sampling_ratio", 0);
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";

  std::vector<Taps> axes;
  Tensor counted = astype(1, DType::boolean);
  Tensor count = astype(1, corners.dtype());
  for (int64_t axis = 0; axis < 2; ++axis) {
    expect(bins[axis] > 0, "the output has size {}, expected 1 or more", bins[axis]);
    const Size& extent = x.extent(2 + axis);
    const Tensor start = append_axes(picked(corners, 1, 1 - axis), 4);
    Tensor span = append_axes(picked(corners, 1, 3 - axis), 4) - start;
    if (!centred) span = maximum(span, 1);
    const Tensor bin_size = span / bins[axis];
    // Each region has its own number of samples, so all take the most and leave some out.
    const Tensor samples = ratio > 0 ? astype(ratio, span.dtype()) : maximum(ceil(bin_size), 0);
    const Size most = ratio > 0 ? ratio : max(largest_size(astype(samples, DType::i64)), 1);
    const Tensor bin = astype(count_to(bins[axis], 3 - axis), span.dtype());
    const Tensor step = astype(count_to(most, 1 - axis), span.dtype());
    const Tensor position =
        start + (bin * bin_size) + ((step + 0.5) * bin_size / maximum(samples, 1));
    const Tensor inside = (position >= -1) & (position <= extent);
    Taps taps = taps_around(minimum(maximum(position, 0), extent - 1), "linear");
    for (Tap& tap : taps) tap.weight = where(inside, tap.weight, 0);
    axes.push_back(pad_taps(taps, extent, "border"));
    counted = counted & (step < samples);
    count = count * samples;
  }
  // In the mode `max`, ONNX takes the largest of the four weighted neighbours, not their sum.
  const Op combine = averages ? Op::add : Op::maximum;
  const Tensor values = sample(moveaxis(x, 1, -1), {append_axes(images, 4)}, axes, combine);
  const Tensor all =
      reduce(combine, where(append_axes(counted), values, averages ? 0 : -INFINITY), {3, 4});
  count = reshape(count, {count.ndim() == 0 ? Integer(1) : regions.extent(0), 1, 1, 1});
  const Tensor y = where(count > 0, averages ? all / count : all, 0);
  return moveaxis(astype(y, x.dtype()), -1, 1);
}

Tensor max_roi_pool(Call& call) {
  const Tensor x = call.tensor(0, 4);
  const Tensor regions = read_regions(call, 5);
  const Extents bins = call.integers("pooled_shape");
  expect(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "pooled_shape needs two positive sizes");
  const Tensor scaled = regions * call.real("spatial_scale", 1.0F);
  const Tensor corners = astype(scaled + copysign(astype(0.5, scaled.dtype()), scaled), DType::i64);

  Tensors indices = {append_axes(astype(picked(regions, 1, 0), DType::i64), 4)};
  Tensor filled = astype(1, DType::boolean);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Size& extent = x.extent(2 + axis);
    const Tensor start = append_axes(picked(corners, 1, 2 - axis), 4);
    const Tensor span = maximum(append_axes(picked(corners, 1, 4 - axis), 4) - start + 1, 1);
    const Tensor bin = count_to(bins[axis], 3 - axis);
    const Tensor first = minimum(maximum(start + quotient(bin * span, bins[axis]), 0), extent);
    const Tensor end = minimum(
        maximum(start + quotient((bin + 1) * span + (bins[axis] - 1), bins[axis]), 0), extent);
    // A bin that is smaller than the largest repeats its last element.
    const Tensor step = count_to(max(largest_size(end - first), 1), 1 - axis);
    indices.push_back(maximum(minimum(first + step, end - 1), 0));
    filled = filled & (first < end);
  }
  const Tensor maxima = reduce(Op::maximum, gather_at(moveaxis(x, 1, -1), indices), {3, 4});
  return moveaxis(where(picked(filled, -1, 0), maxima, 0), -1, 1);
}

const Family family{{"MaxRoiPool", max_roi_pool}, {"RoiAlign", roi_align}};

}  // namespace

}  // namespace turnout::onnx
