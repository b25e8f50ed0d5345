// Operators that combine the elements of each window.
#include "formats/onnx/arrays/pooling.h"

#include <array>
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
Term windows_of(const Term& x, const Pooling& pooling, Array filler) {
  GraphBuilder& builder = x.builder();
  const auto on_all_axes = [](Shape padding) {
    padding.insert(padding.begin(), 2, 0);
    return padding;
  };
  const Sliding& sliding = pooling.sliding;
  const Value padded =
      builder.pad(x, on_all_axes(sliding.before), on_all_axes(sliding.after), std::move(filler));
  return x.like(builder.add(
      Op::window, {padded},
      op::Window{axis_range(2, x.rank()), pooling.window, sliding.strides, sliding.dilations}));
}

/// Where in all of `x` the first maximum of each window lies.
Term places_of_maxima(const Term& x, const Term& maxima, const Pooling& pooling, bool by_columns) {
  GraphBuilder& builder = x.builder();
  const int64_t axes = std::ssize(pooling.space);
  const Size volume = element_count(pooling.space);
  Shape plane = pooling.space;
  plane.insert(plane.begin(), 2, 1);
  const Term places = windows_of(Term::iota(builder, volume).reshape(plane), pooling,
                                 identity_of(Op::minimum, DType::i64));
  const Term elements = windows_of(x, pooling, identity_of(Op::maximum, x.dtype()));
  const Term hit = elements.equals(maxima.extended(axes)) | !elements.equals(elements);
  Term place =
      choose(hit, places, volume).reduce_away(Op::minimum, axis_range(x.rank(), places.rank()));
  if (by_columns) {
    Term rest = place;
    place = place.like(0);
    for (const Size& extent : std::views::reverse(pooling.space)) {
      place = (place * extent) + (rest % extent);
      rest = rest / extent;
    }
  }
  const Term planes = Term::iota(builder, x.extent(0) * x.extent(1));
  return place + (planes.reshape({x.extent(0), x.extent(1)}).extended(axes) * volume);
}

Term pooled(Op combine, const Term& x, const Pooling& pooling) {
  return x.like(x.builder().pool(combine, x, pooling.window, pooling.sliding));
}

Value max_pool(GraphBuilder& builder, Call& call) {
  const bool by_columns = call.flag("storage_order");
  const Pooling pooling = read_pooling(builder.shape(call.input(0)), call);
  const Term x(builder, call.input(0));
  const Term maxima = pooled(Op::maximum, x.move_axis(1, -1), pooling).move_axis(-1, 1);
  if (call.wants(1)) call.set_output(1, places_of_maxima(x, maxima, pooling, by_columns));
  return maxima;
}

/// The p-norms of the first input, whose sums `add_up` takes.
Term norms(GraphBuilder& builder, Call& call, const auto& add_up) {
  const int64_t p = call.integer("p", 2);
  expect(p > 0, "p is {}, expected 1 or more", p);
  const Term x(builder, call.input_of_rank(0, 3));
  const Term magnitude = x.widened().map(Op::abs);
  if (p == 1) return add_up(magnitude).cast(x.dtype());
  if (p == 2) return add_up(magnitude * magnitude).map(Op::sqrt).cast(x.dtype());
  return add_up(magnitude.map(Op::pow, p)).map(Op::pow, 1 / static_cast<double>(p)).cast(x.dtype());
}

Value norm_pool(GraphBuilder& builder, Call& call) {
  const Pooling pooling = read_pooling(builder.shape(call.input(0)), call);
  return norms(builder, call, [&](const Term& powers) {
    return pooled(Op::add, powers.move_axis(1, -1), pooling).move_axis(-1, 1);
  });
}

Value global_norm_pool(GraphBuilder& builder, Call& call) {
  return norms(builder, call, [&](const Term& powers) {
    return powers.like(builder.reduce(Op::add, powers, axis_range(2, powers.rank())));
  });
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
  return window_means(input_term(builder, call, 0), call);
}

constexpr auto operators = std::to_array<Operator>({
    {"AveragePool", average_pool},
    {"GlobalLpPool", global_norm_pool},
    {"LpPool", norm_pool},
    {"MaxPool", max_pool},
});

}  // namespace

Term window_means(const Term& x, Call& call) {
  const Pooling pooling = read_pooling(x.shape(), call);
  const Term sums = pooled(Op::add, x.move_axis(1, -1).widened(), pooling);
  const Value counts =
      window_counts(x.builder(), pooling, call.flag("count_include_pad"), sums.dtype());
  return (sums / counts).cast(x.dtype()).move_axis(-1, 1);
}

std::span<const Operator> pooling_operators() { return operators; }

}  // namespace turnout::onnx
