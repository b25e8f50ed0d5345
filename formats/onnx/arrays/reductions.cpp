// Operators that combine the elements along axes.
#include <array>
#include <cmath>

#include "formats/onnx/term.h"

namespace turnout::onnx {
namespace {

/// Keeps the reduced axes, with size 1.
using Reducer = Value (*)(GraphBuilder& builder, Value x, const Extents& axes);

template <Op combine>
Value fold(GraphBuilder& builder, Value x, const Extents& axes) {
  return axes.empty() ? x : builder.reduce(combine, x, axes);
}

Value mean(GraphBuilder& builder, Value x, const Extents& axes) {
  return axes.empty() ? x : builder.mean(x, axes);
}

Term sum(const Term& x, const Extents& axes) { return x.like(fold<Op::add>(x.builder(), x, axes)); }

/// For the steps that integers do not have.
Term as_float(GraphBuilder& builder, Value x) {
  const DType dtype = builder.dtype(x);
  return Term(builder, x).cast(is_float(dtype) ? compute_type(dtype) : DType::f64);
}

Value sum_of_magnitudes(GraphBuilder& builder, Value x, const Extents& axes) {
  return sum(Term(builder, x).map(Op::abs), axes);
}

Value sum_of_squares(GraphBuilder& builder, Value x, const Extents& axes) {
  const Term wide = Term(builder, x).widened();
  return builder.narrow(sum(wide * wide, axes), builder.dtype(x));
}

/// The exact root, rounded down, of the sum of the squares of 64-bit integers. `estimate` is it in
/// f64. What that root leaves of the sum is small, so it survives sums that wrap around.
Term integer_norm(const Term& x, const Term& estimate, const Extents& axes) {
  struct Square {
    Term high, low;  // its bits from 32 to 95, and those below
  };
  const auto square_of = [](const Term& word) {
    const Term high = word >> 32;
    const Term low = word & UINT32_MAX;
    return Square{((high * high) << 32) + (high * low * 2) + ((low * low) >> 32),
                  (low * low) & UINT32_MAX};
  };
  const Square each = square_of(x.map(Op::abs).cast(DType::u64));
  const auto left_by = [&](const Term& root) {
    const Square own = square_of(root);
    const Term low = sum(each.low, axes).cast(DType::i64) - own.low.cast(DType::i64);
    const Term high = (sum(each.high, axes) - own.high).cast(DType::i64) + (low >> 32);
    return (high.cast(DType::f64) * 0x1p32) + (low & UINT32_MAX).cast(DType::f64);
  };
  const Term first = estimate.cast(x.dtype()).cast(DType::u64);
  const Term step = (left_by(first) / (estimate * 2).at_least(1)).map(Op::round);  // Newton's
  const Term near = first + step.cast(DType::i64).cast(DType::u64);
  const Term root = (near - (left_by(near) < 0).cast(DType::u64)).cast(x.dtype());
  const Term rough = estimate.cast(x.dtype());  // it saturates where the root does not fit
  return choose((root.cast(DType::f64) - estimate).map(Op::abs) <= (estimate * 1e-9) + 1, root,
                rough);
}

Value euclidean_norm(GraphBuilder& builder, Value x, const Extents& axes) {
  const Term wide = as_float(builder, x);
  const Term norm = sum(wide * wide, axes).map(Op::sqrt);
  const DType dtype = builder.dtype(x);
  return is_integer(dtype) && byte_width(dtype) == 8 ? integer_norm({builder, x}, norm, axes)
                                                     : norm.cast(dtype);
}

Value log_of_sum(GraphBuilder& builder, Value x, const Extents& axes) {
  return sum(as_float(builder, x), axes).map(Op::log).cast(builder.dtype(x));
}

/// log(sum(exp(`shifted`))) where the maximum is 0. Its power of 1 is kept apart, since small terms
/// would vanish beside it.
Term log_of_shifted_powers(const Term& shifted, const Extents& axes) {
  const Term is_maximum = shifted.equals(0);
  const Term ties = sum(is_maximum.cast(shifted.dtype()), axes) - 1;
  return (sum(choose(is_maximum, 0, shifted.map(Op::exp)), axes) + ties).map(Op::log1p);
}

Value log_of_sum_of_powers(GraphBuilder& builder, Value x, const Extents& axes) {
  if (axes.empty()) return x;
  if (const Term whole(builder, x); is_integer(whole.dtype())) {
    // The largest stays an integer, which may have more bits than an f64.
    const Term largest = whole.reduce(Op::maximum, axes);
    const Term gaps = (largest.cast(DType::u64) - whole.cast(DType::u64)).cast(DType::f64);
    const Term rest = sum((-gaps).map(Op::exp), axes).map(Op::log).at_least(0);
    const Term floor = largest + rest.cast(whole.dtype());
    return floor + ((floor < 0) & (rest.map(Op::floor) < rest)).cast(whole.dtype());  // toward 0
  }
  const Term wide = as_float(builder, x);
  const Term largest = wide.like(builder.reduce(Op::maximum, wide, axes));
  const Term shift = choose(largest.map(Op::abs) < INFINITY, largest, 0);
  return (sum((wide - shift).map(Op::exp), axes).map(Op::log) + shift).cast(builder.dtype(x));
}

template <Reducer reducer, int64_t axes_input_since = 18>
Value reduction(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  Extents axes = call.axes(1, axes_input_since).value_or(Extents{});
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, builder.rank(x));
  const Value result = reducer(builder, x, axes);
  return call.flag("keepdims", true) ? result : builder.squeeze(result, axes);
}

template <Reducer reducer>
Value global_pool(GraphBuilder& builder, Call& call) {
  const Value x = call.input_of_rank(0, 3);
  return reducer(builder, x, axis_range(2, builder.rank(x)));
}

/// Keeps the axis, with size 1.
Term find_extreme(Op combine, const Term& x, int64_t axis, bool last) {
  GraphBuilder& builder = x.builder();
  Term hit = x.equals(builder.reduce(combine, x, {axis}));
  // A NaN is the extreme, though it equals nothing.
  if (is_float(x.dtype())) hit = hit | !x.equals(x);
  const Term candidates = choose(hit, Term::iota(builder, x.extent(axis), x.rank() - 1 - axis),
                                 last ? 0 : x.extent(axis));
  return x.like(builder.reduce(last ? Op::maximum : Op::minimum, candidates, {axis}));
}

template <Op combine>
Value position_of_extreme(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  call.require(1 - is_positive(x.extent(axis)), "the axis is empty");
  const Value result = find_extreme(combine, x, axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? result : builder.squeeze(result, {axis});
}

Extents softmax_axes(const GraphBuilder& builder, Call& call) {
  const int64_t rank = builder.rank(call.input(0));
  if (call.opset() >= 13) return {call.integer("axis", -1)};
  return axis_range(normalize_axis(call.integer("axis", 1), rank), rank);
}

Value softmax(GraphBuilder& builder, Call& call) {
  return builder.softmax(call.input(0), softmax_axes(builder, call));
}

Value log_softmax(GraphBuilder& builder, Call& call) {
  const Extents axes = softmax_axes(builder, call);
  const Term x = input_term(builder, call, 0).widened();
  const Term shifted = x - builder.reduce(Op::maximum, x, axes);
  return (shifted - log_of_shifted_powers(shifted, axes)).cast(builder.dtype(call.input(0)));
}

/// Models also spell the normalizer of a log-softmax out, and it deserves the same accuracy.
Value logarithm(GraphBuilder& builder, Call& call) {
  const Graph& graph = builder.graph();
  const Term x(builder, call.input(0));
  const auto reduces = [](const Node& node, Op combine) {
    return node.op == Op::reduce && node.combine() == combine;
  };
  const Node total = graph.node(x);
  if (!reduces(total, Op::add) || graph.node(total.inputs[0]).op != Op::exp) return x.map(Op::log);
  const Term shifted = x.like(graph.node(total.inputs[0]).inputs[0]);
  const Node difference = graph.node(shifted);
  if (difference.op != Op::subtract || graph.node(difference.inputs[1]).op != Op::broadcast)
    return x.map(Op::log);
  const Node largest = graph.node(graph.node(difference.inputs[1]).inputs[0]);
  const Extents& axes = total.axes();
  if (!reduces(largest, Op::maximum) || largest.inputs[0] != difference.inputs[0] ||
      largest.axes() != axes)
    return x.map(Op::log);
  return log_of_shifted_powers(shifted.widened(), axes).cast(x.dtype());
}

Value hardmax(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const int64_t axis = normalize_axis(softmax_axes(builder, call)[0], x.rank());
  Shape shape = x.shape();
  if (call.opset() < 13) {
    shape[axis] = element_count(std::span(shape).subspan(axis));
    shape.resize(axis + 1);
  }
  const Term winner = find_extreme(Op::maximum, x.reshape(shape), axis, false);
  const Term places = Term::iota(builder, shape[axis], std::ssize(shape) - 1 - axis);
  return places.equals(winner).cast(x.dtype()).reshape(x.shape());
}

constexpr auto operators = std::to_array<Operator>({
    {"ArgMax", position_of_extreme<Op::maximum>},
    {"ArgMin", position_of_extreme<Op::minimum>},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<fold<Op::maximum>>},
    {"Hardmax", hardmax},
    {"Log", logarithm},
    {"LogSoftmax", log_softmax},
    {"ReduceL1", reduction<sum_of_magnitudes>},
    {"ReduceL2", reduction<euclidean_norm>},
    {"ReduceLogSum", reduction<log_of_sum>},
    {"ReduceLogSumExp", reduction<log_of_sum_of_powers>},
    {"ReduceMax", reduction<fold<Op::maximum>>},
    {"ReduceMean", reduction<mean>},
    {"ReduceMin", reduction<fold<Op::minimum>>},
    {"ReduceProd", reduction<fold<Op::multiply>>},
    {"ReduceSum", reduction<fold<Op::add>, 13>},
    {"ReduceSumSquare", reduction<sum_of_squares>},
    {"Softmax", softmax},
});

}  // namespace

std::span<const Operator> reduction_operators() { return operators; }

}  // namespace turnout::onnx
