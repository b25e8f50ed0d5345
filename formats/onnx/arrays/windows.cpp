// Convolution and pooling. ONNX puts the channels first, and the IR puts them last.
#include <array>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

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

Sliding read_sliding(Call& call, const Shape& space, const Shape& window) {
  const std::size_t rank = space.size();
  const Shape pads = read_list(call, "pads", 2 * rank, 0);
  Sliding sliding{read_list(call, "strides", rank, 1),
                  read_list(call, "dilations", rank, 1),
                  {pads.begin(), pads.begin() + std::ssize(space)},
                  {pads.begin() + std::ssize(space), pads.end()}};
  const std::string_view mode = call.text("auto_pad", "NOTSET");
  if (mode == "NOTSET") return sliding;
  expect(pads == Shape(2 * rank, 0), "it has both pads and auto_pad");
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

/// Views [outputs, inputs, window...] as [groups, window..., inputs, outputs].
Value group_weights(GraphBuilder& builder, Call& call, Value weights) {
  const int64_t groups = call.integer("group", 1);
  expect(groups > 0, "group is {}, expected 1 or more", groups);
  Shape shape = builder.shape(weights);
  call.require(modulo(shape[0], groups), "{} output channels do not divide into {} groups",
               {shape[0], groups});
  shape[0] = floor_divide(shape[0], groups);
  shape.insert(shape.begin(), groups);
  Extents order = axis_range(3, std::ssize(shape));
  order.insert(order.begin(), 0);
  order.insert(order.end(), {2, 1});
  return builder.permute(builder.reshape(weights, shape), order);
}

Value conv(GraphBuilder& builder, Call& call) {
  Value y = convolve(builder, call, call.input_of_rank(0, 3), call.input(1));
  if (call.has_input(2))
    y = builder.apply(Op::add, {y, builder.reshape(call.input(2), {builder.shape(y).back()})});
  return builder.move_axis(y, -1, 1);
}

struct Pooling {
  Shape space, window;
  /// `after` includes `overhang`.
  Sliding sliding;
  /// How far ceil_mode lets the last window pass the padding.
  Shape overhang;
};

Pooling read_pooling(const GraphBuilder& builder, Call& call) {
  Pooling pooling{spatial_sizes(builder.shape(call.input_of_rank(0, 3)))};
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

Value max_pool(GraphBuilder& builder, Call& call) {
  call.ignore("storage_order");  // only bears on the indices, which are refused
  const Pooling pooling = read_pooling(builder, call);
  const Value x = builder.move_axis(call.input(0), 1, -1);
  return builder.move_axis(builder.pool(Op::maximum, x, pooling.window, pooling.sliding), -1, 1);
}

/// How many elements each window averages.
Value window_counts(GraphBuilder& builder, Pooling pooling, bool count_padding, DType dtype) {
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
    return builder.scalar(dtype, static_cast<double>(element_count(window).value()));
  }
  space.insert(space.begin(), 1);
  space.emplace_back(1);
  const Value ones = builder.broadcast_to(builder.scalar(dtype, 1), space);
  return builder.pool(Op::add, ones, window, sliding);
}

Value average_pool(GraphBuilder& builder, Call& call) {
  const Pooling pooling = read_pooling(builder, call);
  const Value x = widen(builder, builder.move_axis(call.input(0), 1, -1));
  const Value sums = builder.pool(Op::add, x, pooling.window, pooling.sliding);
  const Value counts =
      window_counts(builder, pooling, call.flag("count_include_pad"), builder.dtype(x));
  const Value means = builder.apply(Op::divide, {sums, counts});
  return builder.move_axis(builder.cast(means, builder.dtype(call.input(0))), -1, 1);
}

constexpr auto operators = std::to_array<Operator>({
    {"AveragePool", average_pool},
    {"Conv", conv},
    {"MaxPool", max_pool},
});

}  // namespace

Value convolve(GraphBuilder& builder, Call& call, Value x, Value weights) {
  expect(builder.rank(x) >= 3, "the input needs rank 3 or more, found {}",
         to_string(builder.shape(x)));
  expect(builder.rank(weights) == builder.rank(x), "weights {} do not suit the input {}",
         to_string(builder.shape(weights)), to_string(builder.shape(x)));
  const Shape window = spatial_sizes(builder.shape(weights));
  if (!is_static(window)) fail(ErrorCode::unsupported, "the window's sizes must be fixed");
  expect(call.integers("kernel_shape", evaluate(window)) == evaluate(window),
         "kernel_shape differs from the weights' {}", to_string(window));
  const Sliding sliding = read_sliding(call, spatial_sizes(builder.shape(x)), window);
  const Value grouped = group_weights(builder, call, weights);
  x = builder.move_axis(x, 1, -1);
  return is_float(builder.dtype(x)) ? builder.conv(x, grouped, sliding)
                                    : builder.integer_conv(x, grouped, sliding);
}

std::span<const Operator> window_operators() { return operators; }

}  // namespace turnout::onnx
