// Convolution. ONNX puts the channels first, and the IR puts them last.
#include "formats/onnx/arrays/windows.h"

namespace turnout::onnx {
namespace {

const Family family{{"Conv", conv}};

}  // namespace

Shape spatial_sizes(const Shape& channels_first) {
  return {channels_first.begin() + 2, channels_first.end()};
}

Shape read_list(Call& call, std::string_view name, std::size_t length, int64_t least) {
  const Extents list = call.integers(name, Extents(length, least));
  expect(list.size() == length, "'{}' needs {} entries, found {}", name, length, list.size());
  for (const int64_t entry : list) {
    expect(entry >= least, "'{}' needs entries of {} or more, found {}", name, least, entry);
  }
  return to_shape(list);
}

Size reach(const Shape& window, const Sliding& sliding, std::size_t axis) {
  return (window[axis] - 1) * sliding.dilations[axis] + 1;
}

Shape window_places(const Shape& space, const Shape& window, const Sliding& sliding) {
  Shape places;
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    const Size padded = sliding.before[axis] + space[axis] + sliding.after[axis];
    places.push_back(floor_divide(padded - reach(window, sliding, axis), sliding.strides[axis]) +
                     1);
  }
  return places;
}

Shape read_window(Call& call, const Tensor& x, const Tensor& weights) {
  expect(x.ndim() >= 3, "the input needs rank 3 or more, found {}", x.shape());
  expect(weights.ndim() == x.ndim(), "weights {} do not suit the input {}", weights.shape(),
         x.shape());
  const Shape window = spatial_sizes(weights.shape());
  if (!is_static(window)) fail(ErrorCode::unsupported, "the window's sizes must be fixed");
  expect(call.integers("kernel_shape", evaluate(window)) == evaluate(window),
         "kernel_shape differs from the weights' {}", to_string(window));
  return window;
}

Sliding read_explicit_sliding(Call& call, std::size_t rank) {
  const Shape pads = read_list(call, "pads", 2 * rank, 0);
  const auto middle = pads.begin() + (std::ssize(pads) / 2);
  return {read_list(call, "strides", rank, 1),
          read_list(call, "dilations", rank, 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

Sliding read_sliding(Call& call, const Shape& space, const Shape& window) {
  const std::size_t rank = space.size();
  Sliding sliding = read_explicit_sliding(call, rank);
  const std::string_view mode = call.text("auto_pad", "NOTSET");
  if (mode == "NOTSET") return sliding;
  expect(sliding.before == Shape(rank, 0) && sliding.after == sliding.before,
         "it has both pads and auto_pad");
  if (mode == "VALID") return sliding;
  expect(mode == "SAME_UPPER" || mode == "SAME_LOWER", "auto_pad '{}' is not known", mode);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size last_start = (ceil_divide(space[axis], stride) - 1) * stride;
    const Size total = max(last_start + reach(window, sliding, axis) - space[axis], 0);
    sliding.before[axis] = floor_divide(mode == "SAME_UPPER" ? total : total + 1, 2);
    sliding.after[axis] = total - sliding.before[axis];
  }
  return sliding;
}

int64_t read_groups(Call& call) { return call.has("group") ? call.positive_integer("group") : 1; }

Tensor convolve(Call& call, const Tensor& x, const Tensor& weights) {
  const Shape window = read_window(call, x, weights);
  const Sliding sliding = read_sliding(call, spatial_sizes(x.shape()), window);
  return nn::convolved(x, weights, sliding, read_groups(call));
}

Tensor conv(Call& call) {
  const Tensor y = convolve(call, call.tensor_of_least_rank(0, 3), call.tensor(1));
  return moveaxis(call.has_input(2) ? y + reshape(call.tensor(2), {y.extent(-1)}) : y, -1, 1);
}

}  // namespace turnout::onnx
