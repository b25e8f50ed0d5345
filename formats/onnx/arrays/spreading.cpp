// The transposes of operators with windows: each element spreads over a window of the result.
#include "formats/onnx/arrays/windows.h"
#include "formats/onnx/operators.h"
#include "passes/transforms/overlap_add.h"

namespace turnout::onnx {
namespace {

/// The size of the result, and what is cut off before it.
struct Crop {
  Shape before, sizes;
};

Size uncropped_size(const Shape& space, const Shape& window, const Sliding& sliding,
                    std::size_t axis) {
  return (space[axis] - 1) * sliding.strides[axis] + reach(window, sliding, axis);
}

Crop read_crop(Call& call, const Shape& space, const Shape& window, const Sliding& sliding) {
  const std::size_t rank = space.size();
  const Shape extra = read_list(call, "output_padding", rank, 0);
  const std::string_view mode =
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Extents given = call.integers("output_shape", Extents{});
  // Some exporters put the batch and the channels first.
  if (given.size() == rank + 2) given.erase(given.begin(), given.begin() + 2);
  expect(given.empty() || given.size() == rank, "'output_shape' needs {} entries, found {}", rank,
         given.size());
  Crop crop{sliding.before, {}};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size whole = uncropped_size(space, window, sliding, axis) + extra[axis];
    Size size = whole - sliding.before[axis] - sliding.after[axis];
    if (!given.empty() || mode.starts_with("SAME")) {
      size = given.empty() ? space[axis] * sliding.strides[axis] : given[axis];
      const Size total = max(whole - size, 0);
      crop.before[axis] = floor_divide(mode == "SAME_UPPER" ? total : total + 1, 2);
    }
    call.require(min(size - 1, 0), "the result would have size {}", {size});
    crop.sizes.push_back(size);
  }
  return crop;
}

Tensor conv_transpose(Call& call) {
  const Tensor x = call.tensor(0);
  const Shape window = read_window(call, x, call.tensor(1));
  const Shape space = spatial_sizes(x.shape());
  const Sliding sliding = read_explicit_sliding(call, space.size());
  const Crop crop = read_crop(call, space, window, sliding);
  const Sliding cropped{sliding.strides, sliding.dilations, crop.before};
  return moveaxis(nn::transposed_convolution(x, call.tensor(1), call.optional(2), cropped,
                                             read_groups(call), crop.sizes),
                  -1, 1);
}

/// `parts` is [batch, channels, window..., places...], and the result [batch, channels, space...].
Tensor overlapped(const Tensor& parts, const Shape& window, const Sliding& sliding,
                  const Shape& image) {
  constexpr int64_t most_unrolled = 16;
  const int64_t rank = std::ssize(window);
  bool is_short = parts.dtype() != DType::boolean && is_static(window);
  for (int64_t axis = 0; axis < rank && is_short; ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size step = sliding.dilations[axis] == 1 && stride.is_constant() ? stride : 1;
    is_short = window[axis] != 0 && provably_at_most(window[axis], step * most_unrolled);
  }
  if (is_short) {
    Tensor sums = moveaxis(parts, axis_range(2, 2 + rank), axis_range(2 + rank, 2 + (2 * rank)));
    for (int64_t axis = rank; axis-- > 0;) {
      sums = lazy::tensor_of(overlap_add(lazy::Building::innermost()->builder(),
                                         lazy::graph_value(sums), 2 + axis, image[2 + axis],
                                         sliding.strides[axis], sliding.dilations[axis]));
    }
    return sums;
  }
  Tensors indices;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t later = rank - 1 - axis;
    indices.push_back((count_to(window[axis], rank + later) * sliding.dilations[axis]) +
                      (count_to(parts.extent(2 + rank + axis), later) * sliding.strides[axis]));
  }
  return scatter_at(full(image, 0, parts.dtype()), parts, indices, 2,
                    parts.dtype() == DType::boolean ? Op::maximum : Op::add);
}

Tensor columns_to_image(Call& call) {
  const Tensor x = call.tensor(0, 3);
  const Shape space = call.shape(1);
  const Shape window = call.shape(2);
  const int64_t rank = std::ssize(space);
  expect(rank > 0 && window.size() == space.size(), "the image has {} axes and the block {}", rank,
         window.size());
  const Sliding sliding = read_explicit_sliding(call, rank);
  const Shape places = window_places(space, window, sliding);
  const Size channels = floor_divide(x.extent(1), element_count(window));
  Shape blocks = {x.extent(0), channels};
  Shape padded = blocks;
  blocks.insert(blocks.end(), window.begin(), window.end());
  blocks.insert(blocks.end(), places.begin(), places.end());
  for (int64_t axis = 0; axis < rank; ++axis)
    padded.push_back(sliding.before[axis] + space[axis] + sliding.after[axis]);
  const Shape expected = {x.extent(0), channels * element_count(window), element_count(places)};
  const Tensor parts = reshape(widen(with_shape(x, expected, "the columns")), blocks);
  Tensor image = overlapped(parts, window, sliding, padded);
  for (int64_t axis = 0; axis < rank; ++axis)
    image = narrow(image, 2 + axis, sliding.before[axis], space[axis]);
  return astype(image, x.dtype());
}

Tensor max_unpool(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 3);
  const Tensor indices = with_shape(call.tensor(1), x.shape(), "the indices");
  const Shape space = spatial_sizes(x.shape());
  expect(call.has("kernel_shape"), "attribute 'kernel_shape' is missing");
  const Shape window = read_list(call, "kernel_shape", space.size(), 1);
  const Sliding sliding = read_explicit_sliding(call, space.size());
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    shape[2 + axis] =
        uncropped_size(space, window, sliding, axis) - sliding.before[axis] - sliding.after[axis];
  }
  if (call.has_input(2)) shape = call.shape(2);
  expect(std::ssize(shape) == x.ndim(), "the output's shape needs {} sizes, found {}", x.ndim(),
         shape.size());
  const Tensor zeros = full({element_count(shape)}, 0, x.dtype());
  return reshape(scatter_at(zeros, x, {indices}, 0), shape);
}

const Family family{
    {"Col2Im", columns_to_image}, {"ConvTranspose", conv_transpose}, {"MaxUnpool", max_unpool}};

}  // namespace

}  // namespace turnout::onnx
