// The transposes of operators with windows: each element spreads over a window of the result.
#include <array>

#include "formats/onnx/arrays/windows.h"
#include "formats/onnx/term.h"
#include "ir/constants.h"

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
      read_choice(call, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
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

/// Computes a step on constant weights now. Later passes would not let them grow.
Term computed_now(const Term& x) {
  Graph& graph = x.builder().graph();
  if (is_constant(graph, x)) return x.like(x.builder().constant(constant_array(graph, x)));
  std::optional<Node> folded = fold(graph, graph.node(x), Interval::unbounded);
  return folded ? x.like(graph.add(std::move(*folded))) : x;
}

/// Zeros between the elements of `axis`, which then lie `step` apart.
Term spread(const Term& weights, int64_t axis, const Size& step) {
  Shape shape = weights.shape();
  Shape spaced = shape;
  spaced.insert(spaced.begin() + axis + 1, 1);
  shape[axis] *= step;
  return computed_now(weights.reshape(spaced).fitted(axis + 1, step)).reshape(shape);
}

/// Position `place * stride + phase` of the result takes every stride-th weight from `phase` on.
/// So [groups, inputs, outputs, window...] become the weights of an ordinary convolution, with an
/// output channel for each phase: [groups, taps..., inputs, phases... * outputs].
Term phase_weights(Term weights, const Shape& window, const Sliding& sliding) {
  GraphBuilder& builder = weights.builder();
  const int64_t rank = std::ssize(window);
  Shape split = weights.shape();
  split.resize(3);
  Shape merged = {split[0]};
  Extents order = {0};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size taps =
        stride == 1 ? window[axis] : ceil_divide(reach(window, sliding, axis), stride);
    if (stride != 1 && sliding.dilations[axis] != 1)
      weights = spread(weights, 3 + axis, sliding.dilations[axis]);
    if (weights.extent(3 + axis) != taps * stride)
      weights = computed_now(weights.fitted(3 + axis, taps * stride));
    split.insert(split.end(), {taps, stride});
    merged.push_back(taps);
    order.push_back(3 + (2 * axis));
  }
  weights = weights.reshape(split);
  order.push_back(1);
  for (int64_t axis = 0; axis < rank; ++axis) {
    weights = weights.like(builder.flip(weights, 3 + (2 * axis)));
    order.push_back(4 + (2 * axis));
  }
  order.push_back(2);
  merged.insert(merged.end(), {split[1], element_count(sliding.strides) * split[2]});
  return computed_now(weights.permute(order)).reshape(merged);
}

/// [batch, places..., groups * phases... * outputs] as [batch, places * phases..., channels].
Term interleave_phases(const Term& y, const Shape& strides, const Size& groups,
                       const Size& outputs) {
  const int64_t rank = std::ssize(strides);
  Shape split = y.shape();
  split.back() = groups;
  Shape merged = {split[0]};
  Extents order = {0};
  for (int64_t axis = 0; axis < rank; ++axis) {
    split.push_back(strides[axis]);
    merged.push_back(split[1 + axis] * strides[axis]);
    order.insert(order.end(), {1 + axis, rank + 2 + axis});
  }
  split.push_back(outputs);
  merged.push_back(groups * outputs);
  if (rank == 1 && groups == 1) return y.reshape(merged);
  order.insert(order.end(), {rank + 1, (2 * rank) + 2});
  return y.reshape(split).permute(order).reshape(merged);
}

Value conv_transpose(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const Shape window = read_window(builder, call, x, call.input(1));
  const Shape space = spatial_sizes(x.shape());
  const Sliding sliding = read_explicit_sliding(call, space.size());
  const Crop crop = read_crop(call, space, window, sliding);
  const Term grouped = x.like(split_groups(builder, call, call.input(1)));
  const Size groups = grouped.extent(0);
  const Size outputs = grouped.extent(2);
  const Term weights = phase_weights(grouped, window, sliding);

  // The padding gives just the places that the crop touches.
  Sliding inner{Shape(space.size(), 1), {}, {}, {}};
  Shape starts;
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    const Size& stride = sliding.strides[axis];
    const Size& cut = crop.before[axis];
    inner.dilations.push_back(stride == 1 ? sliding.dilations[axis] : 1);
    const Size history = (weights.extent(1 + axis) - 1) * inner.dilations.back();
    const Size first_place = min(floor_divide(cut, stride), history);
    inner.before.push_back(history - first_place);
    inner.after.push_back(max(ceil_divide(cut + crop.sizes[axis], stride) - space[axis], 0));
    starts.push_back(cut - first_place * stride);
  }
  Term y = x.like(builder.conv(x.move_axis(1, -1), weights, inner));
  if (call.has_input(2)) {
    const Term bias = x.like(call.input(2)).reshape({groups, 1, outputs});
    y = y + bias.broadcast_to({groups, element_count(sliding.strides), outputs}).flattened();
  }
  y = interleave_phases(y, sliding.strides, groups, outputs);
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    if (y.extent(1 + axis) != crop.sizes[axis])
      y = y.slice(1 + axis, starts[axis], crop.sizes[axis]);
  }
  return y.move_axis(-1, 1);
}

Value columns_to_image(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0, 3);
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
  Values indices;
  for (int64_t axis = 0; axis < rank; ++axis) {
    padded.push_back(sliding.before[axis] + space[axis] + sliding.after[axis]);
    const int64_t later = rank - 1 - axis;
    indices.push_back((Term::iota(builder, window[axis], rank + later) * sliding.dilations[axis]) +
                      (Term::iota(builder, places[axis], later) * sliding.strides[axis]));
  }
  const Shape expected = {x.extent(0), channels * element_count(window), element_count(places)};
  const Term parts = x.checked(expected, "the columns").widened().reshape(blocks);
  const bool is_boolean = x.dtype() == DType::boolean;
  Term image = x.like(builder.scatter(builder.full({parts.dtype(), padded}, 0), parts, indices, 2,
                                      is_boolean ? Op::maximum : Op::add));
  for (int64_t axis = 0; axis < rank; ++axis)
    image = image.slice(2 + axis, sliding.before[axis], space[axis]);
  return image.cast(x.dtype());
}

Value max_unpool(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 3));
  const Term indices = x.like(call.input(1)).checked(x.shape(), "the indices");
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
  expect(std::ssize(shape) == x.rank(), "the output's shape needs {} sizes, found {}", x.rank(),
         shape.size());
  const Value zeros = builder.full({x.dtype(), {element_count(shape)}}, 0);
  return builder.reshape(builder.scatter(zeros, x, {indices}, 0), shape);
}

constexpr auto operators = std::to_array<Operator>({
    {"Col2Im", columns_to_image},
    {"ConvTranspose", conv_transpose},
    {"MaxUnpool", max_unpool},
});

}  // namespace

std::span<const Operator> spreading_operators() { return operators; }

}  // namespace turnout::onnx
