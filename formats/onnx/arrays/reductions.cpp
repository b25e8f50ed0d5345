// Operators that combine the elements along axes.
#include <cmath>

#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

/// Keeps the reduced axes, with size 1.
using Reducer = Tensor (*)(const Tensor& x, const Extents& axes);

template <Op combine>
Tensor fold(const Tensor& x, const Extents& axes) {
  return reduce(combine, x, axes, true);
}

Tensor total(const Tensor& x, const Extents& axes) { return fold<Op::add>(x, axes); }

Tensor average(const Tensor& x, const Extents& axes) {
  if (!is_integer(x.dtype())) return mean(x, axes, true);
  Integer count = 1;
  for (const int64_t axis : axes) count = count * x.extent(axis);
  const Tensor sums = total(widen(x), axes);
  return astype(quotient(sums, count), x.dtype());
}

/// For the steps that integers do not have.
Tensor as_real(const Tensor& x) { return is_float(x.dtype()) ? widen(x) : astype(x, DType::f64); }

Tensor sum_of_magnitudes(const Tensor& x, const Extents& axes) { return total(abs(x), axes); }

Tensor sum_of_squares(const Tensor& x, const Extents& axes) {
  return narrowed(total(square(widen(x)), axes), x.dtype());
}

/// The exact root, rounded down, of the sum of the squares of 64-bit integers. `estimate` is it in
/// f64. What that root leaves of the sum is small, so it survives sums that wrap around.
Tensor integer_norm(const Tensor& x, const Tensor& estimate, const Extents& axes) {
  struct Square {
    Tensor high, low;  // its bits from 32 to 95, and those below
  };
  const auto square_of = [](const Tensor& word) {
    const Tensor high = word >> 32;
    const Tensor low = word & UINT32_MAX;
    return Square{((high * high) << 32) + (high * low * 2) + ((low * low) >> 32),
                  (low * low) & UINT32_MAX};
  };
  const Square each = square_of(astype(abs(x), DType::u64));
  const auto left_by = [&](const Tensor& root) {
    const Square own = square_of(root);
    const Tensor low = astype(total(each.low, axes), DType::i64) - astype(own.low, DType::i64);
    const Tensor high = astype(total(each.high, axes) - own.high, DType::i64) + (low >> 32);
    return (astype(high, DType::f64) * 0x1p32) + astype(low & UINT32_MAX, DType::f64);
  };
  const Tensor first = astype(astype(estimate, x.dtype()), DType::u64);
  const Tensor step = round(left_by(first) / maximum(estimate * 2, 1));  // Newton's
  const Tensor near = first + astype(astype(step, DType::i64), DType::u64);
  const Tensor root = astype(near - astype(left_by(near) < 0, DType::u64), x.dtype());
  const Tensor rough = astype(estimate, x.dtype());  // it saturates where the root does not fit
  return where(abs(astype(root, DType::f64) - estimate) <= (estimate * 1e-9) + 1, root, rough);
}

Tensor euclidean_norm(const Tensor& x, const Extents& axes) {
  const Tensor wide = as_real(x);
  const Tensor norm = sqrt(total(wide * wide, axes));
  const DType dtype = x.dtype();
  return is_integer(dtype) && byte_width(dtype) == 8 ? integer_norm(x, norm, axes)
                                                     : astype(norm, dtype);
}

Tensor log_of_sum(const Tensor& x, const Extents& axes) {
  return astype(log(total(as_real(x), axes)), x.dtype());
}

Tensor log_of_sum_of_powers(const Tensor& x, const Extents& axes) {
  if (axes.empty()) return x;
  if (!is_integer(x.dtype())) return logsumexp(x, axes, true);
  // The largest stays an integer, which may have more bits than an f64.
  const Tensor largest = fold<Op::maximum>(x, axes);
  const Tensor gaps = astype(astype(largest, DType::u64) - astype(x, DType::u64), DType::f64);
  const Tensor rest = maximum(log(total(exp(-gaps), axes)), 0);
  const Tensor below = largest + astype(rest, x.dtype());
  return below + astype((below < 0) & (floor(rest) < rest), x.dtype());  // toward 0
}

template <Reducer reducer, int64_t axes_input_since = 18>
Tensor reduction(Call& call) {
  const Tensor x = call.tensor(0);
  Extents axes = call.axes(1, axes_input_since).value_or(Extents{});
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.ndim());
  const Tensor result = reducer(x, axes);
  return call.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Reducer reducer>
Tensor global_pool(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 3);
  return reducer(x, axis_range(2, x.ndim()));
}

template <Op combine>
Tensor arg_extreme(Call& call) {
  return position_of_extreme(combine, call.tensor(0), call.integer("axis", 0),
                             call.flag("keepdims", true), call.flag("select_last_index"));
}

Extents softmax_axes(Call& call) {
  const int64_t rank = call.tensor(0).ndim();
  if (call.opset() >= 13) return {call.integer("axis", -1)};
  return axis_range(normalize_axis(call.integer("axis", 1), rank), rank);
}

Tensor softmax(Call& call) { return nn::softmax_over(call.tensor(0), softmax_axes(call)); }

Tensor log_softmax(Call& call) { return nn::log_softmax_over(call.tensor(0), softmax_axes(call)); }

/// Models also spell the normalizer of a log-softmax out, and it deserves the same accuracy.
Value logarithm(GraphBuilder& builder, Call& call) {
  const Graph& graph = builder.graph();
  const Value x = call.input(0);
  const auto reduces = [](const Node& node, Op combine) {
    return node.op == Op::reduce && node.combine() == combine;
  };
  const Node total = graph.node(x);
  if (!reduces(total, Op::add) || graph.node(total.inputs[0]).op != Op::exp)
    return builder.apply(Op::log, {x});
  const Value shifted = graph.node(total.inputs[0]).inputs[0];
  const Node difference = graph.node(shifted);
  if (difference.op != Op::subtract || graph.node(difference.inputs[1]).op != Op::broadcast)
    return builder.apply(Op::log, {x});
  const Node largest = graph.node(graph.node(difference.inputs[1]).inputs[0]);
  const Extents& axes = total.axes();
  if (!reduces(largest, Op::maximum) || largest.inputs[0] != difference.inputs[0] ||
      largest.axes() != axes)
    return builder.apply(Op::log, {x});
  return lazy::graph_value(
      astype(log_of_shifted_powers(widen(lazy::tensor_of(shifted)), axes), builder.dtype(x)));
}

Tensor hardmax(Call& call) {
  const Tensor x = call.tensor(0);
  const int64_t axis = normalize_axis(softmax_axes(call)[0], x.ndim());
  Shape shape = x.shape();
  if (call.opset() < 13) {
    shape[axis] = element_count(std::span(shape).subspan(axis));
    shape.resize(axis + 1);
  }
  const Tensor winner =
      position_of_extreme(Op::maximum, never_empty(reshape(x, shape), axis), axis, true);
  const Tensor places = count_to(shape[axis], std::ssize(shape) - 1 - axis);
  return reshape(astype(equal(places, winner), x.dtype()), x.shape());
}

const Family family{
    {"ArgMax", arg_extreme<Op::maximum>},
    {"ArgMin", arg_extreme<Op::minimum>},
    {"GlobalAveragePool", global_pool<average>},
    {"GlobalMaxPool", global_pool<fold<Op::maximum>>},
    {"Hardmax", hardmax},
    {"Log", logarithm},
    {"LogSoftmax", log_softmax},
    {"ReduceL1", reduction<sum_of_magnitudes>},
    {"ReduceL2", reduction<euclidean_norm>},
    {"ReduceLogSum", reduction<log_of_sum>},
    {"ReduceLogSumExp", reduction<log_of_sum_of_powers>},
    {"ReduceMax", reduction<fold<Op::maximum>>},
    {"ReduceMean", reduction<average>},
    {"ReduceMin", reduction<fold<Op::minimum>>},
    {"ReduceProd", reduction<fold<Op::multiply>>},
    {"ReduceSum", reduction<fold<Op::add>, 13>},
    {"ReduceSumSquare", reduction<sum_of_squares>},
    {"Softmax", softmax},
};

}  // namespace

}  // namespace turnout::onnx
