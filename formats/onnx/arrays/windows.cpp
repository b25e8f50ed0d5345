// Convolution. ONNX puts the channels first, and the IR puts them last.
#include "formats/onnx/arrays/windows.h"

#include <array>

namespace turnout::onnx {
namespace {

Value conv(GraphBuilder& builder, Call& call) {
  Value y = convolve(builder, call, call.input_of_rank(0, 3), call.input(1));
  if (call.has_input(2))
    y = builder.apply(Op::add, {y, builder.reshape(call.input(2), {builder.shape(y).back()})});
  return builder.move_axis(y, -1, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"Conv", conv},
});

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

Shape read_window(const GraphBuilder& builder, Call& call, Value x, Value weights) {
  expect(builder.rank(x) >= 3, "the input needs rank 3 or more, found {}",
         to_string(builder.shape(x)));
  expect(builder.rank(weights) == builder.rank(x), "weights {} do not suit the input {}",
         to_string(builder.shape(weights)), to_string(builder.shape(x)));
  const Shape window = spatial_sizes(builder.shape(weights));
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

Value split_groups(GraphBuilder& builder, Call& call, Value weights) {
  const int64_t groups = call.integer("group", 1);
  expect(groups > 0, "group is {}, expected 1 or more", groups);
  Shape shape = builder.shape(weights);
  call.require(modulo(shape[0], groups), "{} channels do not divide into {} groups",
               {shape[0], groups});
  shape[0] = floor_divide(shape[0], groups);
  shape.insert(shape.begin(), groups);
  return builder.reshape(weights, shape);
}

Value group_weights(GraphBuilder& builder, Call& call, Value weights) {
  weights = split_groups(builder, call, weights);
  Extents order = axis_range(3, builder.rank(weights));
  order.insert(order.begin(), 0);
  order.insert(order.end(), {2, 1});
  return builder.permute(weights, order);
}

Value convolve(GraphBuilder& builder, Call& call, Value x, Value weights) {
  const Shape window = read_window(builder, call, x, weights);
  const Sliding sliding = read_sliding(call, spatial_sizes(builder.shape(x)), window);
  const Value grouped = group_weights(builder, call, weights);
  x = builder.move_axis(x, 1, -1);
  return is_float(builder.dtype(x)) ? builder.conv(x, grouped, sliding)
                                    : builder.integer_conv(x, grouped, sliding);
}

std::span<const Operator> window_operators() { return operators; }

}  // namespace turnout::onnx
