// A group norm is written for images with their channels first: a reshape joins the channels of a
// group with the pixels. Between convolutions the channels are last, so each group is scattered.
// Here one pass finds the mean and the spread of each channel in each piece of the image. They are
// then joined by group, in Chan's way, which does not cancel.
#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int64_t longest_piece = 256;  // pixels, which the registers of a few threads hold

Extents numbers_from(int64_t first, int64_t end) {
  Extents numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

bool puts_channels_first(const Node& node) {
  if (node.op != Op::permute || node.type().rank() < 3) return false;
  Extents axes = numbers_from(0, node.type().rank());
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return node.axes() == axes;
}

/// Whether `x` follows element by element from an image that lies with its channels last.
bool has_channels_last(const Graph& graph, Value x) {
  constexpr std::size_t most_visited = 32;
  Values pending = {x};
  for (std::size_t i = 0; i < std::min(pending.size(), most_visited); ++i) {
    const Node& node = graph.node(pending[i]);
    if (puts_channels_first(node) && node.type().shape == graph.type(x).shape) return true;
    if (is_scalar(node.op) || node.op == Op::reshape)
      std::ranges::copy(node.inputs, std::back_inserter(pending));
  }
  return false;
}

/// Such an image, if `grouped` shows one as [samples, groups, ...].
std::optional<Value> image_behind(GraphBuilder& b, Value grouped) {
  const Node& node = b.graph().node(grouped);
  const Value x = node.op == Op::reshape ? node.inputs[0] : grouped;
  const Shape from = b.shape(x);
  const Shape to = b.shape(grouped);
  if (from.size() < 3 || to.size() < 3 || from[0] != to[0] || !is_static({from[1], to[1]}) ||
      to[1] == 0 || !from[1].divisible_by(to[1].value()) || !has_channels_last(b.graph(), x))
    return std::nullopt;
  const Node& source = b.graph().node(x);
  // The layer norm of a sequence, of which only one summand lies transposed.
  if (x == grouped && from.size() == 3 && !puts_channels_first(source)) return std::nullopt;
  return puts_channels_first(source) ? source.inputs[0] : b.move_axis(x, 1, -1);
}

/// `x` has the samples first, and then a number for each group or channel. The result broadcasts
/// with `image`.
Value for_each_channel(GraphBuilder& b, Value x, const Shape& image) {
  const Size samples = b.shape(x)[0];
  const Size count = element_count(std::span<const Size>(b.graph().type(x).shape).subspan(1));
  Shape channels(image.size(), 1);
  channels.front() = samples;
  channels.back() = count == 1 ? 1 : image.back();
  if (count == channels.back()) return b.reshape(x, channels);
  const Value spread = b.broadcast_to(b.reshape(x, {samples, count, 1}),
                                      {samples, count, floor_divide(image.back(), count)});
  return b.add(Op::contiguize, {b.reshape(spread, channels)});
}

Value square(GraphBuilder& b, Value x) { return b.apply(Op::multiply, {x, x}); }

/// Each is [samples, pieces, 1, channels], or broadcasts to that.
struct Moments {
  Value counts, sums, means;
  Value spreads;  // the sums of the squares of the distances from the means
};

/// `x` is [samples, pixels, channels].
Moments moments_in_pieces(GraphBuilder& b, Value x) {
  const Shape shape = b.shape(x);
  const Size& pixels = shape[1];
  const Size pieces = ceil_divide(pixels, longest_piece);
  const Size length = pixels.is_constant() ? ceil_divide(pixels, pieces) : longest_piece;
  const Size missing = (pieces * length) - pixels;
  x = b.reshape(b.pad(x, {0, 0, 0}, {0, missing, 0}, identity_of(Op::add, b.dtype(x))),
                {shape[0], pieces, length, shape[2]});
  const auto number = [&](const Size& size) { return b.sizes({size}, {}); };
  const Value starts =
      b.apply(Op::multiply, {b.reshape(b.iota(pieces), {pieces, 1, 1}), number(length)});
  const Value own =
      missing == 0
          ? number(length)
          : b.apply(Op::minimum, {b.apply(Op::subtract, {number(pixels), starts}), number(length)});
  const Value counts = b.cast(own, b.dtype(x));
  const Value sums = b.reduce(Op::add, x, {2});
  const Value means = b.apply(Op::divide, {sums, counts});
  Value centred = b.apply(Op::subtract, {x, means});
  if (missing != 0) {
    const Value exists = b.apply(Op::less, {b.reshape(b.iota(length), {length, 1}), own});
    centred = b.apply(Op::select, {exists, centred, b.scalar(b.dtype(x), 0)});
  }
  return {counts, sums, means, b.reduce(Op::add, square(b, centred), {2})};
}

Value normalized(GraphBuilder& b, Value image, const Size& groups, double epsilon) {
  const Shape shape = b.shape(image);
  const Size pixels = element_count(std::span(shape).subspan(1, shape.size() - 2));
  const Size width = floor_divide(shape.back(), groups);
  const Value x = b.widen(image);
  const Moments each = moments_in_pieces(b, b.reshape(x, {shape[0], pixels, shape.back()}));
  const Size pieces = b.shape(each.means)[1];
  // In a narrow group each channel joins the pieces for itself, which saves spreading the results.
  const Size joiners = provably_at_most(width, 32) ? width : 1;
  const auto by_group = [&](Value moment) {
    moment = b.reshape(moment, {shape[0], pieces, groups, 1, width});
    moment = b.broadcast_to(moment, {shape[0], pieces, groups, joiners, width});
    return b.reshape(moment, {shape[0], pieces, groups * joiners, width});
  };
  const Value total = b.cast(b.sizes({pixels * width}, {}), b.dtype(x));
  const auto mean_of = [&](Value sums) {
    return b.apply(Op::divide, {b.reduce(Op::add, sums, {1, 3}), total});
  };
  const Value mean = mean_of(by_group(each.sums));
  const Value distances = b.apply(Op::subtract, {by_group(each.means), mean});
  const Value apart = b.apply(Op::multiply, {square(b, distances), each.counts});
  const Value variance = mean_of(b.apply(Op::add, {by_group(each.spreads), apart}));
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
        if (node.op != Op::layer_norm && !is_scalar(node.op)) return std::nullopt;
        // `simplify` has moved an instance norm before the transposition.
        if (const int64_t rank = node.type().rank();
            node.op == Op::layer_norm && rank >= 3 && node.type().shape.back().is_constant() &&
            node.type().shape.back().value() > 1 &&
            typical_value(element_count(std::span(node.type().shape).subspan(1, rank - 2))) >
                longest_piece &&
            normalize_axes(node.axes(), rank) == numbers_from(1, rank - 1)) {
          return Values{normalized(b, node.inputs[0], node.type().shape.back(),
                                   node.as<op::LayerNorm>().epsilon)};
        }
        const bool is_norm =
            node.op == Op::layer_norm && node.type().rank() >= 3 &&
            normalize_axes(node.axes(), node.type().rank()) == numbers_from(2, node.type().rank());
        if (!is_norm && !(is_scalar(node.op) && norms.contains(node.inputs[0])))
          return std::nullopt;
        std::optional<Value> image = image_behind(b, node.inputs[0]);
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
