// Operators that warp an image.
#include <array>

#include "formats/onnx/arrays/sampling.h"
#include "formats/onnx/arrays/windows.h"

namespace turnout::onnx {
namespace {

Value grid_sample(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 3));
  const int64_t rank = x.rank() - 2;
  Shape shape = input_term(builder, call, 1, x.rank()).shape();
  shape.front() = x.extent(0);
  shape.back() = rank;
  const Term grid = x.like(call.input(1)).checked(shape, "the grid").widened();
  std::string_view mode =
      read_choice(call, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);  // the spelling before opset 20
  const std::string_view padding =
      read_choice(call, "padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = call.flag("align_corners");

  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size extent = x.extent(2 + axis);
    const Term shifted = grid.at(-1, rank - 1 - axis) + 1;
    const Term position = (align_corners ? shifted * (extent - 1) : (shifted * extent) - 1) * 0.5;
    axes.push_back(pad_taps(taps_around(position, mode), extent, padding, align_corners));
  }
  const bool blends_integers = !is_float(x.dtype()) && mode != "nearest";
  if (x.dtype() == DType::boolean) fail(ErrorCode::unsupported, "booleans are not supported");
  const Term image = (blends_integers ? x.cast(grid.dtype()) : x).move_axis(1, -1);
  const Term y = sample(image, {Term::iota(builder, x.extent(0), rank)}, axes);
  return y.cast(x.dtype()).move_axis(-1, 1);
}

Value affine_grid(GraphBuilder& builder, Call& call) {
  const Shape size = call.shape(1);
  expect(size.size() == 4 || size.size() == 5, "expected 4 or 5 sizes, found {}", size.size());
  const int64_t rank = std::ssize(size) - 2;
  const Term given = input_term(builder, call, 0).checked({size[0], rank, rank + 1}, "theta");
  Shape spaced = given.shape();
  spaced.insert(spaced.begin() + 1, rank, 1);
  const Term theta = given.widened().reshape(spaced);
  const bool align_corners = call.flag("align_corners");
  Term grid = theta.at(-1, rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& extent = size[2 + axis];
    const Term doubled = Term::iota(builder, extent, rank - axis).cast(theta.dtype()) * 2;
    const Term position = align_corners ? doubled / max(extent - 1, 1) : (doubled + 1) / extent;
    grid = grid + (theta.at(-1, rank - 1 - axis) * (position - 1));
  }
  return grid.cast(given.dtype());
}

/// Samples each window into a row, over which an ordinary convolution then runs.
Value deformable_conv(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const Shape window = read_window(builder, call, x, call.input(1));
  const Shape space = spatial_sizes(x.shape());
  const int64_t rank = std::ssize(space);
  const Sliding sliding = read_explicit_sliding(call, rank);
  const Shape places = window_places(space, window, sliding);
  const int64_t groups = call.integer("offset_group", 1);
  expect(groups > 0, "offset_group is {}, expected 1 or more", groups);
  const Size batch = x.extent(0);
  const Size taps = element_count(window);
  const Size place_count = element_count(places);

  // As [batch, places, taps, groups, parts].
  const auto per_tap = [&](std::size_t index, int64_t parts, std::string_view what) {
    Shape shape = places;
    shape.insert(shape.begin(), {batch, taps * groups * parts});
    const Term given = x.like(call.input(index)).checked(shape, what).widened();
    return given.reshape({batch, groups, taps, parts, place_count}).permute({0, 4, 2, 1, 3});
  };
  const Term offsets = per_tap(2, rank, "the offsets");
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Term place =
        Term::iota(builder, place_count, 2) / dense_strides(places)[axis] % places[axis];
    const Term tap = Term::iota(builder, taps, 1) / dense_strides(window)[axis] % window[axis];
    const Term regular =
        (place * sliding.strides[axis]) + (tap * sliding.dilations[axis]) - sliding.before[axis];
    const Term position = regular.cast(offsets.dtype()) + offsets.at(-1, axis);
    axes.push_back(pad_taps(taps_around(position, "linear"), space[axis], "zeros"));
  }
  call.require(modulo(x.extent(1), groups), "{} channels do not divide into {} offset groups",
               {x.extent(1), groups});
  Shape grouped = space;
  grouped.insert(grouped.begin(), {batch, groups, floor_divide(x.extent(1), groups)});
  Term rows = sample(x.reshape(grouped).move_axis(2, -1),
                     {Term::iota(builder, batch, 3), builder.iota(groups)}, axes);
  if (call.has_input(4)) rows = rows * per_tap(4, 1, "the mask");

  const Term weights = x.like(call.input(1)).widened();
  const Size outputs = weights.extent(0);
  const Value flat = weights.reshape({outputs, weights.extent(1), taps});
  rows = rows.reshape({batch * place_count, taps, x.extent(1)});
  Term y = x.like(builder.conv(rows, group_weights(builder, call, flat), {{1}, {1}, {0}, {0}}));
  if (call.has_input(3)) y = y + input_term(builder, call, 3).reshape({outputs}).widened();
  Shape shape = places;
  shape.insert(shape.begin(), batch);
  shape.push_back(outputs);
  return y.cast(x.dtype()).reshape(shape).move_axis(-1, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"AffineGrid", affine_grid},
    {"DeformConv", deformable_conv},
    {"GridSample", grid_sample},
});

}  // namespace

std::span<const Operator> warping_operators() { return operators; }

}  // namespace turnout::onnx
