// Operators that combine the elements of each window.
#include "formats/onnx/arrays/pooling.h"

#include <ranges>

#include "formats/onnx/arrays/windows.h"

namespace turnout::onnx {
namespace {

struct Pooling {
  Shape space, window;
  /// `after` includes `overhang`.
  Sliding sliding;
  /// How far ceil_mode lets the last window pass the padding.
  Shape overhang;
};

Pooling read_pooling(const Shape& shape, Call& call) {
  expect(shape.size() >= 3, "the input needs rank 3 or more, found {}", to_string(shape));
  Pooling pooling{spatial_sizes(shape)};
  auto& [space, window, sliding, overhang] = pooling;
  expect(call.has("kernel_shape"), "attribute 'kernel_shape' is missing");
  window = read_list(call, "kernel_shape", space.size(), 1);
  sliding = read_sliding(call, space, window);
  overhang = Shape(space.size(), 0);
  // With auto_pad, ONNX's formulas give the same sizes in both modes.
  if (!call.flag("ceil_mode") || call.text("auto_pad", "NOTSET") != "NOTSET") return pooling;
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size span = reach(window, sliding, axis);
    // This much more padding rounds the count up, but lets no window start beyond the input.
    Size extra = max(min(stride - 1, span - 1 - sliding.after[axis]), 0);
    const Size slack = sliding.before[axis] + space[axis] + sliding.after[axis] - span;
    if (slack.is_constant()) extra = max(floor_divide(slack + extra, stride) * stride - slack, 0);
    overhang[axis] = extra;
    sliding.after[axis] += extra;
  }
  return pooling;
}

/// [batch, channels, places..., window...]
Tensor windows_of(const Tensor& x, const Pooling& pooling, const Array& filler) {
  auto [strides, dilations, before, after] = pooling.sliding;
  before.insert(before.begin(), 2, 0);
  after.insert(after.begin(), 2, 0);
  return nn::sliding_windows(pad(x, before, after, "constant", Tensor(filler)), pooling.window,
                             strides, dilations);
}

/// Where in all of `x` the first maximum of each window lies.
Tensor places_of_maxima(const Tensor& x, const Tensor& maxima, const Pooling& pooling,
                        bool by_columns) {
  const int64_t axes = std::ssize(pooling.space);
  const Size volume = element_count(pooling.space);
  Shape plane = pooling.space;
  plane.insert(plane.begin(), 2, 1);
  const Tensor places =
      windows_of(reshape(count_to(volume), plane), pooling, identity_of(Op::minimum, DType::i64));
  const Tensor elements = windows_of(x, pooling, identity_of(Op::maximum, x.dtype()));
  const Tensor hit = equal(elements, append_axes(maxima, axes)) | !equal(elements, elements);
  Tensor place =
      reduce(Op::minimum, where(hit, places, volume), axis_range(x.ndim(), places.ndim()));
  if (by_columns) {
    Tensor rest = place;
    place = astype(0, place.dtype());
    for (const Size& extent : std::views::reverse(pooling.space)) {
      place = (place * extent) + fmod(rest, extent);
      rest = quotient(rest, extent);
    }
  }
  const Tensor planes = count_to(x.extent(0) * x.extent(1));
  return place + (append_axes(reshape(planes, {x.extent(0), x.extent(1)}), axes) * volume);
}

/// With the channels last.
Tensor pooled(Op combine, const Tensor& x, const Pooling& pooling) {
  return nn::pooled(combine, x, pooling.window, pooling.sliding);
}

Tensor max_pool(Call& call) {
  const bool by_columns = call.flag("storage_order");
  const Pooling pooling = read_pooling(call.tensor(0).shape(), call);
  const Tensor x = call.tensor(0);
  const Tensor maxima = moveaxis(pooled(Op::maximum, x, pooling), -1, 1);
  if (call.wants(1)) call.set_output(1, places_of_maxima(x, maxima, pooling, by_columns));
  return maxima;
}

Tensor channels_last_max_pool(Call& call) {
  const Tensor x = moveaxis(call.tensor_of_least_rank(0, 3), -1, 1);
  return pooled(Op::maximum, x, read_pooling(x.shape(), call));
}

/// The p-norms of the first input, whose sums `add_up` takes.
Tensor norms(Call& call, const auto& add_up) {
  const int64_t p = call.integer("p", 2);
  expect(p > 0, "p is {}, expected 1 or more", p);
  const Tensor x = call.tensor_of_least_rank(0, 3);
  const Tensor magnitude = abs(widen(x));
  if (p == 1) return astype(add_up(magnitude), x.dtype());
  if (p == 2) return astype(sqrt(add_up(magnitude * magnitude)), x.dtype());
  return astype(pow(add_up(pow(magnitude, p)), 1 / static_cast<double>(p)), x.dtype());
}

Tensor norm_pool(Call& call) {
  const Pooling pooling = read_pooling(call.tensor(0).shape(), call);
  return norms(call, [&](const Tensor& powers) {
    return moveaxis(pooled(Op::add, powers, pooling), -1, 1);
  });
}

Tensor global_norm_pool(Call& call) {
  return norms(call, [&](const Tensor& powers) {
    return reduce(Op::add, powers, axis_range(2, powers.ndim()), true);
  });
}

/// How many elements each window averages.
Tensor window_counts(Pooling pooling, bool count_padding, DType dtype) {
  auto& [space, window, sliding, overhang] = pooling;
  const Shape none(space.size(), 0);
  if (count_padding) {
    for (std::size_t axis = 0; axis < space.size(); ++axis) {
      space[axis] += sliding.before[axis] + sliding.after[axis] - overhang[axis];
    }
    sliding.before = none;
    sliding.after = overhang;
  }
  if (sliding.before == none && sliding.after == none) {
    return astype(static_cast<double>(element_count(window).value()), dtype);
  }
  space.insert(space.begin(), 2, 1);
  return nn::pooled(Op::add, ones(space, dtype), window, sliding);
}

Tensor average_pool(Call& call) { return window_means(call.tensor(0), call); }

const Family family{
    {"AveragePool", average_pool},
    {"GlobalLpPool", global_norm_pool},
    {"LpPool", norm_pool},
    {"MaxPool", max_pool},
    {"com.microsoft.NhwcMaxPool", channels_last_max_pool},
};

}  // namespace

Tensor window_means(const Tensor& x, Call& call) {
  const Pooling pooling = read_pooling(x.shape(), call);
  const Tensor sums = pooled(Op::add, widen(x), pooling);
  const Tensor counts = window_counts(pooling, call.flag("count_include_pad"), sums.dtype());
  return moveaxis(astype(sums / counts, x.dtype()), -1, 1);
}

}  // namespace turnout::onnx
