// Operators that pool regions of interest. Their work is laid out as
// [regions, bin rows, bin columns, rows in a bin, columns in a bin, channels].
#include <array>
#include <cmath>

#include "formats/onnx/arrays/sampling.h"

namespace turnout::onnx {
namespace {

Term read_regions(GraphBuilder& builder, Call& call, int64_t columns) {
  const Term regions = input_term(builder, call, 1, 2);
  return regions.checked({regions.extent(0), columns}, "the regions").widened();
}

Value roi_align(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0, 4);
  const Term regions = read_regions(builder, call, 4);
  const Term images = x.like(call.input(2)).checked({regions.extent(0)}, "the batch indices");
  const bool centred =
      call.opset() >= 16 && read_choice(call, "coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Term corners = (regions * call.real("spatial_scale", 1.0F)) - (centred ? 0.5 : 0.0);
  const Extents bins = {call.integer("output_height", 1), call.integer("output_width", 1)};
  const int64_t ratio = call.integer("sampling_ratio", 0);
  const bool averages = read_choice(call, "mode", {"avg", "max"}) == "avg";

  std::vector<Taps> axes;
  Term counted = x.like(builder.scalar(DType::boolean, 1));
  Term count = corners.like(1);
  for (int64_t axis = 0; axis < 2; ++axis) {
    expect(bins[axis] > 0, "the output has size {}, expected 1 or more", bins[axis]);
    const Size extent = x.extent(2 + axis);
    const Term start = corners.at(1, 1 - axis).extended(4);
    Term span = corners.at(1, 3 - axis).extended(4) - start;
    if (!centred) span = span.at_least(1);
    const Term bin_size = span / bins[axis];
    // Each region has its own number of samples, so all take the most and leave some out.
    const Term samples = ratio > 0 ? span.like(ratio) : bin_size.map(Op::ceil).at_least(0);
    const Size most = ratio > 0 ? ratio : max(largest_size(samples.cast(DType::i64)), 1);
    const Term bin = Term::iota(builder, bins[axis], 3 - axis).cast(span.dtype());
    const Term step = Term::iota(builder, most, 1 - axis).cast(span.dtype());
    const Term position =
        start + (bin * bin_size) + ((step + 0.5) * bin_size / samples.at_least(1));
    const Term inside = (position >= -1) & (position <= extent);
    Taps taps = taps_around(position.at_least(0).at_most(extent - 1), "linear");
    for (Tap& tap : taps) tap.weight = choose(inside, tap.weight, 0);
    axes.push_back(pad_taps(taps, extent, "border"));
    counted = counted & (step < samples);
    count = count * samples;
  }
  // In the mode `max`, ONNX takes the largest of the four weighted neighbours, not their sum.
  const Op combine = averages ? Op::add : Op::maximum;
  const Term values = sample(x.move_axis(1, -1), {images.extended(4)}, axes, combine);
  const Term all =
      choose(counted.extended(), values, averages ? 0 : -INFINITY).reduce_away(combine, {3, 4});
  count = count.reshape({count.rank() == 0 ? 1 : regions.extent(0), 1, 1, 1});
  const Term y = choose(count > 0, averages ? all / count : all, 0);
  return y.cast(x.dtype()).move_axis(-1, 1);
}

Value max_roi_pool(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0, 4);
  const Term regions = read_regions(builder, call, 5);
  const Extents bins = call.integers("pooled_shape");
  expect(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "pooled_shape needs two positive sizes");
  const Term scaled = regions * call.real("spatial_scale", 1.0F);
  const Term corners = (scaled + scaled.like(0.5).map(Op::copysign, scaled)).cast(DType::i64);

  Values indices = {regions.at(1, 0).cast(DType::i64).extended(4)};
  Term filled = x.like(builder.scalar(DType::boolean, 1));
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Size extent = x.extent(2 + axis);
    const Term start = corners.at(1, 2 - axis).extended(4);
    const Term span = (corners.at(1, 4 - axis).extended(4) - start + 1).at_least(1);
    const Term bin = Term::iota(builder, bins[axis], 3 - axis);
    const Term first = (start + (bin * span / bins[axis])).at_least(0).at_most(extent);
    const Term end = (start + ((((bin + 1) * span) + (bins[axis] - 1)) / bins[axis]))
                         .at_least(0)
                         .at_most(extent);
    // A bin that is smaller than the largest repeats its last element.
    const Term step = Term::iota(builder, max(largest_size(end - first), 1), 1 - axis);
    indices.push_back((first + step).at_most(end - 1).at_least(0));
    filled = filled & (first < end);
  }
  const Term maxima = x.move_axis(1, -1).gather(indices).reduce_away(Op::maximum, {3, 4});
  return choose(filled.at(-1, 0), maxima, 0).move_axis(-1, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"MaxRoiPool", max_roi_pool},
    {"RoiAlign", roi_align},
});

}  // namespace

std::span<const Operator> region_operators() { return operators; }

}  // namespace turnout::onnx
