// A group norm is written for images with their channels first: a reshape joins the channels of a
// group with the pixels. Between convolutions the channels are last, so each group is scattered.
// Here each channel gets its own mean and variance, which are then joined by group.
#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

Extents numbers_from(int64_t first, int64_t end) {
  Extents numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The image with its channels last that `grouped` shows as [samples, groups, ...].
std::optional<Value> image_behind(const Graph& graph, Value grouped) {
  const Node& reshape = graph.node(grouped);
  if (reshape.op != Op::reshape || reshape.type().rank() < 3) return std::nullopt;
  const Node& permute = graph.node(reshape.inputs[0]);
  if (permute.op != Op::permute || permute.type().rank() < 3) return std::nullopt;
  Extents channels_first = numbers_from(0, permute.type().rank());
  std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
  const Shape& from = permute.type().shape;
  const Shape& to = reshape.type().shape;
  const bool divides =
      is_static({from[1], to[1]}) && to[1] != 0 && from[1].divisible_by(to[1].value());
  if (permute.axes() != channels_first || from[0] != to[0] || !divides) return std::nullopt;
  return permute.inputs[0];
}

/// `x` is [samples, groups, 1], and the result broadcasts with `image`.
Value for_each_channel(GraphBuilder& b, Value x, const Shape& image) {
  const Shape shape = b.shape(x);
  Shape channels(image.size(), 1);
  channels.front() = shape[0];
  channels.back() = image.back();
  const Value spread =
      b.broadcast_to(x, {shape[0], shape[1], floor_divide(image.back(), shape[1])});
  return b.add(Op::contiguize, {b.reshape(spread, channels)});
}

Value normalized(GraphBuilder& b, Value image, const Size& groups, double epsilon) {
  const Shape shape = b.shape(image);
  const Extents pixels = numbers_from(1, std::ssize(shape) - 1);
  const auto square = [&](Value x) { return b.apply(Op::multiply, {x, x}); };
  const auto by_group = [&](Value x) {
    return b.reshape(x, {shape.front(), groups, floor_divide(shape.back(), groups)});
  };
  const Value x = b.widen(image);
  const Value means = b.mean(x, pixels);
  const Value variances = b.mean(square(b.apply(Op::subtract, {x, means})), pixels);
  const Value mean = b.mean(by_group(means), {2});
  const Value apart = square(b.apply(Op::subtract, {by_group(means), mean}));
  const Value variance = b.mean(b.apply(Op::add, {by_group(variances), apart}), {2});
  const Value deviation = b.apply(Op::sqrt, {b.apply(Op::add, variance, epsilon)});
  const Value scale = b.apply(Op::divide, {b.scalar(b.dtype(x), 1), deviation});
  const Value centred = b.apply(Op::subtract, {x, for_each_channel(b, mean, shape)});
  return b.cast(b.apply(Op::multiply, {centred, for_each_channel(b, scale, shape)}),
                b.dtype(image));
}

/// A scalar operation on such an image and on constants for each group, done on the image itself.
std::optional<Value> on_image(GraphBuilder& b, const Node& node, Value image) {
  Values operands = {image};
  for (const Value operand : std::span(node.inputs).subspan(1)) {
    const std::optional<StridedView> view = strided_view(b.graph(), operand);
    if (!view || b.graph().node(view->base).op != Op::constant) return std::nullopt;
    for (int64_t axis = 0; axis < node.type().rank(); ++axis) {
      if (axis != 1 && view->strides[axis] != 0 && node.type().shape[axis] != 1)
        return std::nullopt;
    }
    const Value numbers = b.reshape(view->base, {element_count(b.shape(view->base))});
    const Size& groups = node.type().shape[1];
    operands.push_back(view->strides[1] == 0
                           ? b.slice(numbers, 0, view->offset, 1)
                           : for_each_channel(b,
                                              b.reshape(b.slice(numbers, 0, view->offset, groups,
                                                                view->strides[1]),
                                                        {1, groups, 1}),
                                              b.shape(image)));
    operands.back() = b.broadcast_to(operands.back(), b.shape(image));
  }
  return b.add(node.op, operands, node.attributes, {{node.type().dtype, b.shape(image)}});
}

}  // namespace

Graph spell_group_norms(const Graph& graph) {
  std::set<Value> norms;  // in the new graph, and what follows from them
  const Graph result =
      rewrite(graph, [&](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
        const bool is_norm =
            node.op == Op::layer_norm && node.type().rank() >= 3 &&
            normalize_axes(node.axes(), node.type().rank()) == numbers_from(2, node.type().rank());
        if (!is_norm && !(is_scalar(node.op) && norms.contains(node.inputs[0])))
          return std::nullopt;
        std::optional<Value> image = image_behind(b.graph(), node.inputs[0]);
        if (!image) return std::nullopt;
        image = is_norm
                    ? normalized(b, *image, node.type().shape[1], node.as<op::LayerNorm>().epsilon)
                    : on_image(b, node, *image);
        if (!image) return std::nullopt;
        return Values{
            *norms.insert(b.reshape(b.move_axis(*image, -1, 1), node.type().shape)).first};
      });
  return norms.empty() ? result : simplify(eliminate_dead_code(result));
}

}  // namespace turnout
