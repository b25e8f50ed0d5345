#include "ir/builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/constants.h"

namespace turnout {
namespace {

Shape with_rank(Shape shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool is_short_list(const TensorType& type) {
  return is_static(type.shape) && element_count(type.shape).value() <= small_constant;
}

}  // namespace

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::invalid_graph, "axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Extents normalize_axes(Extents axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail(ErrorCode::invalid_graph, "axis {} is repeated", *twice);
  }
  return axes;
}

Shape broadcast_shapes(Shape a, Shape b) {
  const std::size_t rank = std::max(a.size(), b.size());
  Shape result = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size& size = other[axis];
    if (size.is_constant() && result[axis].is_constant() && size != 1 && result[axis] != 1 &&
        size != result[axis]) {
      fail(ErrorCode::invalid_graph, "cannot broadcast {} with {}", to_string(a), to_string(b));
    }
    result[axis] = broadcast(result[axis], size);
  }
  return result;
}

Array identity_of(Op combine, DType dtype) {
  if (combine == Op::add) return Array::of_reals(dtype, {}, {0});
  if (combine == Op::multiply) return Array::of_reals(dtype, {}, {1});
  if (combine == Op::minimum) return Array::of_reals(dtype, {}, {INFINITY});
  return Array::of_reals(dtype, {}, {dtype == DType::boolean ? 0 : -INFINITY});
}

Value GraphBuilder::add(Op op, Values inputs, Attributes attributes,
                        std::optional<TensorType> declared) {
  Node node{op, std::move(inputs), std::move(attributes), {}, name_};
  if (declared) node.types.push_back(std::move(*declared));
  const Value value = graph_.add(std::move(node));
  std::optional<Node> folded = fold(graph_, graph_.node(value), small_constant);
  return folded ? graph_.add(std::move(*folded)) : value;
}

Value GraphBuilder::input(std::string name, TensorType type) {
  return graph_.add({Op::input, {}, {}, {std::move(type)}, std::move(name)});
}

Value GraphBuilder::constant(Array array) {
  return add(Op::constant, {}, op::Constant{std::move(array)});
}

Value GraphBuilder::scalar(DType dtype, double value) {
  return constant(Array::of_reals(dtype, {}, {value}));
}

Value GraphBuilder::sizes(Shape values, Shape shape) {
  return add(Op::sizes, {}, op::Sizes{std::move(values)}, {{DType::i64, std::move(shape)}});
}

Value GraphBuilder::iota(const Size& count) {
  return add(Op::iota, {}, {}, {{DType::i64, {count}}});
}

Shape GraphBuilder::read_sizes(Value x, int64_t least) {
  if ((!is_integer(dtype(x)) && dtype(x) != DType::boolean) || !is_short_list(graph_.type(x)))
    fail(ErrorCode::unsupported, "expected a short list of integers, found {}",
         to_string(graph_.type(x)));
  return known_sizes(graph_, as_sizes(x, least, 0)).value_or(Shape{});
}

/// Only what really depends on data becomes a symbol, so that the rest of a shape stays known.
Value GraphBuilder::as_sizes(Value x, int64_t least, int depth) {
  if (known_sizes(graph_, x)) return x;
  Node node = graph_.node(x);
  constexpr int deepest = 32;
  const bool moves = node.op == Op::reshape || node.op == Op::concat || node.op == Op::cast;
  const bool computes = node.op == Op::add || node.op == Op::subtract || node.op == Op::multiply;
  const auto is_wide_list = [&](Value list) {
    return is_short_list(graph_.type(list)) &&
           (dtype(list) == DType::i64 || dtype(list) == DType::i32);
  };
  if ((moves || computes) && depth < deepest && is_wide_list(x) &&
      std::ranges::all_of(node.inputs, is_wide_list)) {
    for (Value& input : node.inputs)
      input = as_sizes(input, moves ? least : Interval::unbounded_below, depth + 1);
    const Value folded = add(node.op, node.inputs, node.attributes, node.type());
    if (known_sizes(graph_, folded)) return folded;
  }
  if (dtype(x) == DType::boolean) x = cast(x, DType::i32);

  const TensorType type{is_signed(dtype(x)) ? dtype(x) : DType::i64, shape(x)};
  const auto earlier = std::ranges::find_if(
      graph_.nodes().begin() + x.node, graph_.nodes().end(),
      [&](const Node& other) { return other.op == Op::bind && other.inputs[0] == x; });
  Shape symbols = earlier == graph_.nodes().end() ? Shape{} : earlier->as<op::Bind>().symbols;
  if (earlier == graph_.nodes().end()) {
    const Interval bounds = node.type().dtype == DType::boolean ? Interval{0, 1} : Interval{least};
    for (int64_t i = 0; i < element_count(type.shape).value(); ++i)
      symbols.emplace_back(
          Symbol{fmt::format("{}[{}]@{}", node.name, i, graph_.nodes().size()), bounds});
    add(Op::bind, {x}, op::Bind{symbols});
  }
  return add(Op::sizes, {}, op::Sizes{std::move(symbols)}, type);
}

Values GraphBuilder::broadcast_together(Values operands) {
  Shape common;
  for (const Value operand : operands) common = broadcast_shapes(common, shape(operand));
  for (Value& operand : operands) operand = broadcast_to(operand, common);
  return operands;
}

Value GraphBuilder::apply(Op op, Values operands) {
  return add(op, broadcast_together(std::move(operands)));
}

Value GraphBuilder::apply(Op op, Value x, double number) {
  return apply(op, {x, scalar(dtype(x), number)});
}

Value GraphBuilder::cast(Value x, DType to) {
  return dtype(x) == to ? x : add(Op::cast, {x}, {}, {{to, shape(x)}});
}

Value GraphBuilder::narrow(Value x, DType to) {
  if (dtype(x) != DType::f32 || !is_half(to)) return cast(x, to);
  return add(Op::cast, {x}, op::Cast{op::Rounding::deferred}, {{to, shape(x)}});
}

Value GraphBuilder::reshape(Value x, Shape to) {
  return shape(x) == to ? x : add(Op::reshape, {x}, {}, {{dtype(x), std::move(to)}});
}

Value GraphBuilder::permute(Value x, const Extents& axes) {
  Extents resolved;
  for (const int64_t axis : axes) resolved.emplace_back(normalize_axis(axis, rank(x)));
  return add(Op::permute, {x}, op::Permute{std::move(resolved)});
}

Value GraphBuilder::move_axis(Value x, int64_t from, int64_t to) {
  Extents axes(rank(x));
  std::iota(axes.begin(), axes.end(), 0);
  from = normalize_axis(from, rank(x));
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + normalize_axis(to, rank(x)), from);
  return permute(x, axes);
}

Value GraphBuilder::broadcast_to(Value x, Shape to) {
  x = reshape(x, with_rank(shape(x), to.size()));
  return shape(x) == to ? x : add(Op::broadcast, {x}, {}, {{dtype(x), std::move(to)}});
}

Value GraphBuilder::slice(Value x, int64_t axis, const Size& start, const Size& count,
                          const Size& step) {
  axis = normalize_axis(axis, rank(x));
  Shape starts(rank(x), 0);
  Shape steps(rank(x), 1);
  Shape counts = shape(x);
  starts[axis] = start;
  steps[axis] = step;
  counts[axis] = count;
  return add(Op::slice, {x}, op::Slice{starts, steps}, {{dtype(x), counts}});
}

Value GraphBuilder::pad(Value x, Shape before, Shape after, Array value) {
  return add(Op::pad, {x}, op::Pad{std::move(before), std::move(after), std::move(value)});
}

Value GraphBuilder::concat(Values parts, int64_t axis) {
  if (!parts.empty()) axis = normalize_axis(axis, rank(parts.front()));
  return add(Op::concat, std::move(parts), op::Concat{axis});
}

Value GraphBuilder::gather(Value x, Values indices, int64_t axis) {
  Values operands = broadcast_together(std::move(indices));
  operands.insert(operands.begin(), x);
  return add(Op::gather, std::move(operands), op::Indexing{normalize_axis(axis, rank(x))});
}

Value GraphBuilder::scatter(Value x, Value updates, Values indices, int64_t axis,
                            std::optional<Op> combine) {
  Values operands = broadcast_together(std::move(indices));
  const Shape picked = shape(gather(x, operands, axis));
  operands.insert(operands.begin(), {x, broadcast_to(updates, picked)});
  return add(Op::scatter, std::move(operands),
             op::Indexing{normalize_axis(axis, rank(x)), combine});
}

Value GraphBuilder::flip(Value x, int64_t axis) {
  const Size extent = shape(x)[normalize_axis(axis, rank(x))];
  return slice(x, axis, extent - 1, extent, -1);
}

Value GraphBuilder::full(const TensorType& type, double value) {
  Shape extents = type.shape;  // `type` may live in the graph, which is about to grow
  return broadcast_to(scalar(type.dtype, value), std::move(extents));
}

Value GraphBuilder::scan(Op combine, Value x, int64_t axis) {
  return add(Op::scan, {x}, op::Scan{combine, normalize_axis(axis, rank(x))});
}

Value GraphBuilder::reduce(Op combine, Value x, Extents axes) {
  return add(Op::reduce, {x}, op::Reduce{combine, normalize_axes(std::move(axes), rank(x))});
}

Value GraphBuilder::mean(Value x, const Extents& axes) {
  Size count = 1;
  for (const int64_t axis : normalize_axes(axes, rank(x))) count *= shape(x)[axis];
  if (is_complex(dtype(x)))
    return add(Op::complex, {mean(add(Op::real, {x}), axes), mean(add(Op::imag, {x}), axes)});
  // Neither a large count nor a large sum fits a half type.
  const DType wide = compute_type(dtype(x));
  const Value sum = reduce(Op::add, cast(x, wide), axes);
  return narrow(apply(Op::divide, {sum, cast(sizes({count}, {}), wide)}), dtype(x));
}

Value GraphBuilder::squeeze(Value x, Extents axes) {
  axes = normalize_axes(std::move(axes), rank(x));
  Shape kept;
  for (int64_t axis = 0; axis < rank(x); ++axis) {
    const Size size = shape(x)[axis];
    if (std::ranges::binary_search(axes, axis)) {
      graph_.require(
          {size - 1, fmt::format("'{}': cannot squeeze an axis of size {{}}", name_), {size}});
    } else {
      kept.push_back(size);
    }
  }
  return reshape(x, kept);
}

Value GraphBuilder::matmul(Value a, Value b) {
  if (rank(a) == 0 || rank(b) == 0) fail(ErrorCode::invalid_graph, "matmul does not take scalars");
  if (rank(a) == 1)
    return squeeze(matmul(reshape(a, {1, shape(a)[0]}), b), {rank(b) == 1 ? -1 : -2});
  if (rank(b) == 1) return squeeze(matmul(a, reshape(b, {shape(b)[0], 1})), {-1});
  if (rank(b) > 2) {
    const Shape left = shape(a);
    const Shape right = shape(b);
    const Shape batch =
        broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
    const auto batched = [&](Value x, const Shape& own) {
      Shape full = batch;
      full.insert(full.end(), own.end() - 2, own.end());
      return broadcast_to(x, full);
    };
    a = batched(a, left);
    b = batched(b, right);
  }
  return add(Op::matmul, {a, b});
}

Value GraphBuilder::conv(Value x, Value weights, const Sliding& sliding) {
  return add(Op::conv, {x, weights}, op::Conv{sliding});
}

Value GraphBuilder::rounded_up(Value x, int64_t axis, int64_t multiple) {
  const Size extent = shape(x)[normalize_axis(axis, rank(x))];
  if (extent.divisible_by(multiple)) return x;
  const Shape none(rank(x), 0);
  Shape after = none;
  after[normalize_axis(axis, rank(x))] = round_up(extent, multiple) - extent;
  return pad(x, none, after, identity_of(Op::add, dtype(x)));
}

Value GraphBuilder::integer_matmul(Value a, Value b) {
  if (rank(a) == 0 || rank(b) == 0) fail(ErrorCode::invalid_graph, "matmul does not take scalars");
  const int64_t depth = rank(b) == 1 ? 0 : rank(b) - 2;
  Shape agreed = shape(a);
  agreed.back() = shape(b)[depth];
  graph_.require({shape(a).back() - agreed.back(),
                  fmt::format("'{}': the contracted sizes differ: {{}} and {{}}", name_),
                  {shape(a).back(), agreed.back()}});
  const int steps = dtype(a) == DType::u8 ? 4 : 2;
  return matmul(rounded_up(reshape(a, agreed), -1, steps), rounded_up(b, depth, steps));
}

bool convolves_channels_apart(const Shape& weights) {
  return is_static(weights) && weights.front().value() >= 8 && weights.end()[-2] == 1 &&
         weights.back().value() >= 1 && weights.back().value() <= 4;
}

Value GraphBuilder::integer_conv(Value x, Value weights, const Sliding& sliding) {
  const int steps = dtype(x) == DType::u8 ? 4 : 2;
  if (rank(x) < 3 || rank(weights) < 4 || is_depthwise(shape(weights)) ||
      shape(weights)[rank(weights) - 2].divisible_by(steps))
    return conv(x, weights, sliding);
  Shape whole = shape(x);
  Shape grouped = whole;
  if (Shape apart = shape(weights); convolves_channels_apart(apart)) {
    // With a copy of its channel for each filter, it is depthwise.
    grouped.back() = apart.front();
    grouped.emplace_back(1);
    x = reshape(x, grouped);
    grouped.back() = std::exchange(apart.back(), 1);
    whole.back() = apart.front() *= grouped.back();
    x = reshape(broadcast_to(x, grouped), whole);
    return conv(x, reshape(move_axis(weights, -1, 1), apart), sliding);
  }
  grouped.back() = shape(weights)[0];
  grouped.push_back(shape(weights)[rank(weights) - 2]);
  x = rounded_up(reshape(x, grouped), -1, steps);
  whole.back() = shape(weights)[0] * shape(x).back();
  return conv(reshape(x, whole), rounded_up(weights, -2, steps), sliding);
}

Value GraphBuilder::pool(Op combine, Value x, Shape window, const Sliding& sliding) {
  return add(Op::pool, {x}, op::Pool{combine, std::move(window), sliding});
}

Value GraphBuilder::softmax(Value x, Extents axes) {
  return add(Op::softmax, {x}, op::Softmax{normalize_axes(std::move(axes), rank(x))});
}

Value GraphBuilder::layer_norm(Value x, Extents axes, double epsilon) {
  return add(Op::layer_norm, {x}, op::LayerNorm{normalize_axes(std::move(axes), rank(x)), epsilon});
}

}  // namespace turnout
