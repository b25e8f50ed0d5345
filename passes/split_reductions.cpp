#include <algorithm>
#include <bit>

#include "base/required.h"
#include "ir/rewrite.h"
#include "passes/long_scans.h"
#include "passes/pad_axis.h"
#include "passes/passes.h"

namespace turnout {
namespace {

constexpr int64_t piece = 8192;  // elements that the first stage reduces to one

bool runs_down_columns(const Shape& shape, const Extents& axes) {
  return !axes.empty() && axes.back() + 1 < std::ssize(shape) && shape.back() != 1;
}

/// Neighbouring columns share a task, so it takes more of them to occupy a device.
bool is_worth_splitting(const Size& rows, const Size& length, bool is_column) {
  // So it is with the gradient of a bias.
  if (is_column && typical_value(length) >= piece / 4 && provably_at_most(64, rows) &&
      provably_at_most(rows, 4096)) {
    return true;
  }
  if (provably_at_most(length, 4 * piece)) return false;
  if (typical_value(length) > 4 * piece) return typical_value(rows) <= (is_column ? 8192 : 256);
  // This length may well be short, and then the second kernel is all cost.
  return provably_at_most(rows, 4);
}

/// The first stage down a stored matrix with too few columns for a vector. Several of its rows are
/// then taken as one.
std::optional<Value> down_narrow_matrix(GraphBuilder& b, Op combine, Value x, const Extents& axes) {
  constexpr int64_t together = 32;
  constexpr int64_t steps = 64;
  const Shape shape = b.shape(x);
  if (b.graph().node(x).op != Op::input || shape.size() != 2 || axes != Extents{0} ||
      !shape[1].is_constant() || shape[1].value() < 2 || shape[1].value() > 8)
    return std::nullopt;
  const Size width = together * shape[1];
  const Size pieces = ceil_divide(shape[0], together * steps);
  const Size count = element_count(shape);
  x = pad_axis(b, b.reshape(x, {count}), 0, 0, pieces * steps * width - count, combine);
  return b.reshape(b.reduce(combine, b.reshape(x, {pieces, steps, width}), {1}),
                   {pieces * together, shape[1]});
}

/// Reduces the innermost axes that make up a piece, or else pieces of the innermost one.
Value first_stage(GraphBuilder& b, Op combine, Value x, const Extents& axes) {
  Shape shape = b.shape(x);
  Extents inner;
  Size length = 1;
  const bool is_column = runs_down_columns(shape, axes);
  // Short columns stay in registers, and many of them fill a device.
  const int64_t shortest = is_column ? 48 : piece / 8;
  for (std::size_t i = axes.size(); i-- > 1 && !provably_at_most(shortest, length);) {
    inner.push_back(axes[i]);
    length *= shape[axes[i]];
  }
  if (!inner.empty() && provably_at_most(shortest, length) &&
      provably_at_most(length, is_column ? piece / 4 : 4 * piece)) {
    return b.reduce(combine, x, inner);
  }

  const int64_t axis =
      *std::ranges::max_element(axes, {}, [&](int64_t i) { return typical_value(shape[i]); });
  Extents others = axes;
  std::erase(others, axis);
  Size beside = 1;
  for (const int64_t other : others) beside *= shape[other];
  // Down columns a GPU has few threads for each piece, so it needs more of them.
  const auto enough = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(typical_value(element_count(shape)) / piece)));
  const int64_t elements = is_column ? std::clamp<int64_t>(enough, 256, piece) : piece;
  const int64_t step = std::max<int64_t>(elements / std::max<int64_t>(typical_value(beside), 1), 1);
  const Size pieces = ceil_divide(shape[axis], step);
  x = pad_axis(b, x, axis, 0, pieces * step - shape[axis], combine);
  shape[axis] = pieces;
  shape.insert(shape.begin() + axis + 1, step);
  for (int64_t& other : others) other += other > axis ? 1 : 0;
  others.push_back(axis + 1);
  return b.squeeze(b.reduce(combine, b.reshape(x, shape), others), {axis + 1});
}

/// The axes of a further stage, where the last would have few columns to go down, and long ones.
Extents axes_between(const Shape& parts, Extents axes) {
  constexpr int64_t most_rows = 1024;
  if (!runs_down_columns(parts, axes)) return {};
  std::erase_if(axes, [&](int64_t axis) { return parts[axis] == 1; });
  Size rows = 1;
  for (const int64_t axis : axes) rows *= parts[axis];
  if (axes.size() < 2 || typical_value(rows) <= most_rows) return {};
  axes.erase(axes.begin());
  return axes;
}

/// If `node` sums (x - mean)^2, the sum of x that the mean comes from.
std::optional<int> sum_behind_variance(const Graph& graph, const Node& node) {
  const auto is_sum = [](const Node& one) {
    return one.op == Op::reduce && one.combine() == Op::add;
  };
  const auto operand = [&](const Node& one, int i) -> const Node& {
    return graph.node(one.inputs[i]);
  };
  if (!is_sum(node) || (node.type().dtype != DType::f32 && node.type().dtype != DType::f64))
    return std::nullopt;
  const Node& square = operand(node, 0);
  if (square.op != Op::multiply || square.inputs[0] != square.inputs[1]) return std::nullopt;
  const Node& centred = operand(square, 0);
  if (centred.op != Op::subtract || operand(centred, 1).op != Op::broadcast) return std::nullopt;
  const Node& mean = operand(operand(centred, 1), 0);
  if (mean.op != Op::divide) return std::nullopt;
  const Node& sum = operand(mean, 0);
  const bool matches =
      is_sum(sum) && sum.inputs[0] == centred.inputs[0] && sum.type() == node.type();
  return matches ? std::optional(mean.inputs[0].node) : std::nullopt;
}

/// Of each piece, so that a mean and a variance take one pass over memory together. This is Chan's
/// way, which does not cancel.
struct Moments {
  Value means, spreads;  // the second sums the squares of the distances from the first
  Size length;

  static std::optional<Moments> beside(GraphBuilder& b, Value sums) {
    const Node stage = b.graph().node(sums);
    if (stage.op != Op::reduce) return std::nullopt;
    const Extents& axes = stage.axes();
    const Value x = stage.inputs[0];
    Size length = 1;
    for (const int64_t axis : axes) length *= b.shape(x)[axis];
    if (!length.is_constant()) return std::nullopt;
    const Value means = b.apply(Op::divide, sums, static_cast<double>(length.value()));
    const Value centred = b.apply(Op::subtract, {x, means});
    return Moments{means, b.reduce(Op::add, b.apply(Op::multiply, {centred, centred}), axes),
                   length};
  }

  /// The parts of the sum `node`, which `sum_behind_variance` has recognised.
  Value parts_of(GraphBuilder& b, const Node& node) const {
    const Graph& graph = b.graph();
    const Value mean =
        graph.node(graph.node(graph.node(node.inputs[0]).inputs[0]).inputs[1]).inputs[0];
    return spreads_about(b, mean);
  }

  /// Those of the larger pieces that have these `sums`, which join the pieces along `axes`.
  Moments joined(GraphBuilder& b, Value sums, const Extents& axes) const {
    Size longer = length;
    for (const int64_t axis : axes) longer *= b.shape(means)[axis];
    const Value centres = b.apply(Op::divide, sums, static_cast<double>(longer.value()));
    return {centres, b.reduce(Op::add, spreads_about(b, centres), axes), longer};
  }

  Value spreads_about(GraphBuilder& b, Value centres) const {
    const Value apart = b.apply(Op::subtract, {means, centres});
    return b.apply(Op::add, {spreads, b.apply(Op::multiply, b.apply(Op::multiply, {apart, apart}),
                                              static_cast<double>(length.value()))});
  }
};

}  // namespace

Graph split_reductions(const Graph& graph) {
  std::map<int, std::optional<Moments>> moments;  // by the sum behind a variance
  for (const Node& node : graph.nodes()) {
    if (const std::optional<int> sum = sum_behind_variance(graph, node)) moments[*sum];
  }
  return rewrite(
      graph, [&](GraphBuilder& b, const Node& node, int position) -> std::optional<Values> {
        if (node.op == Op::scan && !is_long_scan(node)) return scan_in_pieces(b, node);
        if (node.op != Op::reduce) return std::nullopt;
        const Extents axes = normalize_axes(node.axes(), node.type().rank());
        Size length = 1;
        for (const int64_t axis : axes) length *= b.shape(node.inputs[0])[axis];
        if (!is_worth_splitting(element_count(node.type().shape), length,
                                runs_down_columns(b.shape(node.inputs[0]), axes)))
          return std::nullopt;

        const Op combine = required(node.combine());
        const DType dtype = node.type().dtype;
        if (const std::optional<int> sum = sum_behind_variance(graph, graph.nodes()[position])) {
          if (const std::optional<Moments>& known = moments[*sum])
            return Values{b.reduce(combine, known->parts_of(b, node), axes)};
        }
        const Value x = b.cast(node.inputs[0], compute_type(dtype));
        const std::optional<Value> narrow =
            moments.contains(position) ? std::nullopt : down_narrow_matrix(b, combine, x, axes);
        Value parts = narrow ? *narrow : first_stage(b, combine, x, axes);
        std::optional<Moments> own =
            moments.contains(position) ? Moments::beside(b, parts) : std::nullopt;
        if (const Extents between = axes_between(b.shape(parts), axes); !between.empty()) {
          parts = b.reduce(combine, parts, between);
          if (own) own = own->joined(b, parts, between);
        }
        if (own) moments[position] = own;
        return Values{b.narrow(b.reduce(combine, parts, axes), dtype)};
      });
}

}  // namespace turnout
