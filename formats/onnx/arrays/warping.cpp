// Operators that warp an image.
#include "formats/onnx/arrays/windows.h"
#include "ops/images/sampling.h"

namespace turnout::onnx {
namespace {

Tensor grid_sample(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 3);
  const int64_t rank = x.ndim() - 2;
  Shape shape = call.tensor(1, x.ndim()).shape();
  shape.front() = x.extent(0);
  shape.back() = rank;
  const Tensor grid = widen(with_shape(call.tensor(1), shape, "the grid"));
  std::string_view mode =
      call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);  // the spelling before opset 20
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = call.flag("align_corners");

  if (x.dtype() == DType::boolean) fail(ErrorCode::unsupported, "booleans are not supported");
  return sample_grid(x, grid, mode, padding, align_corners);
}

Tensor affine_grid(Call& call) {
  const Shape size = call.shape(1);
  expect(size.size() == 4 || size.size() == 5, "expected 4 or 5 sizes, found {}", size.size());
  const int64_t rank = std::ssize(size) - 2;
  const Tensor given = with_shape(call.tensor(0), {size[0], rank, rank + 1}, "theta");
  Shape spaced = given.shape();
  spaced.insert(spaced.begin() + 1, rank, 1);
  const Tensor theta = reshape(widen(given), spaced);
  const bool align_corners = call.flag("align_corners");
  Tensor grid = picked(theta, -1, rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& extent = size[2 + axis];
    const Tensor doubled = astype(count_to(extent, rank - axis), theta.dtype()) * 2;
    const Tensor position = align_corners ? doubled / max(extent - 1, 1) : (doubled + 1) / extent;
    grid = grid + (picked(theta, -1, rank - 1 - axis) * (position - 1));
  }
  return astype(grid, given.dtype());
}

/// Samples each window into a row, over which an ordinary convolution then runs.
Tensor deformable_conv(Call& call) {
  const Tensor x = call.tensor(0);
  const Shape window = read_window(call, x, call.tensor(1));
  const Shape space = spatial_sizes(x.shape());
  const int64_t rank = std::ssize(space);
  const Sliding sliding = read_explicit_sliding(call, rank);
  const Shape places = window_places(space, window, sliding);
  const int64_t groups = call.integer("offset_group", 1);
  expect(groups > 0, "offset_group is {}, expected 1 or more", groups);
  const Size& batch = x.extent(0);
  const Size taps = element_count(window);
  const Size place_count = element_count(places);

  // As [batch, places, taps, groups, parts].
  const auto per_tap = [&](std::size_t index, int64_t parts, std::string_view what) {
    Shape shape = places;
    shape.insert(shape.begin(), {batch, taps * groups * parts});
    const Tensor given = widen(with_shape(call.tensor(index), shape, what));
    return permute_dims(reshape(given, {batch, groups, taps, parts, place_count}), {0, 4, 2, 1, 3});
  };
  const Tensor offsets = per_tap(2, rank, "the offsets");
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Tensor place =
        fmod(quotient(count_to(place_count, 2), dense_strides(places)[axis]), places[axis]);
    const Tensor tap = fmod(quotient(count_to(taps, 1), dense_strides(window)[axis]), window[axis]);
    const Tensor regular =
        (place * sliding.strides[axis]) + (tap * sliding.dilations[axis]) - sliding.before[axis];
    const Tensor position = astype(regular, offsets.dtype()) + picked(offsets, -1, axis);
    axes.push_back(pad_taps(taps_around(position, "linear"), space[axis], "zeros"));
  }
  call.require(modulo(x.extent(1), groups), "{} channels do not divide into {} offset groups",
               {x.extent(1), groups});
  Shape grouped = space;
  grouped.insert(grouped.begin(), {batch, groups, floor_divide(x.extent(1), groups)});
  Tensor rows =
      sample(moveaxis(reshape(x, grouped), 2, -1), {count_to(batch, 3), count_to(groups)}, axes);
  if (call.has_input(4)) rows = rows * per_tap(4, 1, "the mask");

  const Tensor weights = widen(call.tensor(1));
  const Size& outputs = weights.extent(0);
  const Tensor flat = reshape(weights, {outputs, weights.extent(1), taps});
  rows = reshape(rows, {batch * place_count, taps, x.extent(1)});
  Tensor y = nn::convolved(matrix_transpose(rows), flat, {{1}, {1}, {0}, {0}}, read_groups(call));
  if (call.has_input(3)) y = y + widen(reshape(call.tensor(3), {outputs}));
  Shape shape = places;
  shape.insert(shape.begin(), batch);
  shape.push_back(outputs);
  return moveaxis(reshape(astype(y, x.dtype()), shape), -1, 1);
}

const Family family{
    {"AffineGrid", affine_grid}, {"DeformConv", deformable_conv}, {"GridSample", grid_sample}};

}  // namespace

}  // namespace turnout::onnx
