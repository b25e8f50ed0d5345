// Operators that combine the elements along axes.
#include <array>

#include "formats/onnx/operators.h"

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

Value euclidean_norm(GraphBuilder& builder, Value x, const Extents& axes) {
  const DType dtype = builder.dtype(x);
  x = builder.cast(x, is_float(dtype) ? compute_type(dtype) : DType::f64);
  const Value sum = fold<Op::add>(builder, builder.apply(Op::multiply, {x, x}), axes);
  return builder.cast(builder.apply(Op::sqrt, {sum}), dtype);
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

template <Op combine>
Value position_of_extreme(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), builder.rank(x));
  const Size extent = builder.shape(x)[axis];
  call.require(1 - is_positive(extent), "the axis is empty");
  Value hit = builder.apply(Op::equal, {x, builder.reduce(combine, x, {axis})});
  // A NaN is the extreme, though it equals nothing.
  if (is_float(builder.dtype(x))) hit = builder.apply(Op::logical_or, {hit, is_nan(builder, x)});
  const bool last = call.flag("select_last_index");
  const Value candidates = builder.apply(
      Op::select, {hit, along_axis(builder, builder.iota(extent), axis, builder.rank(x)),
                   size_value(builder, last ? 0 : extent)});
  const Value result = builder.reduce(last ? Op::maximum : Op::minimum, candidates, {axis});
  return call.flag("keepdims", true) ? result : builder.squeeze(result, {axis});
}

/// One masked sum for each position: the work grows with the square of the axis.
Value cumulative_sum(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const Extents axes = call.constants(1);
  expect(axes.size() == 1, "expected one axis, found {}", axes.size());
  const int64_t axis = normalize_axis(axes[0], builder.rank(x));
  Shape spaced = builder.shape(x);
  const Value index = builder.iota(spaced[axis]);
  spaced.insert(spaced.begin() + axis, 1);
  Values order{along_axis(builder, index, axis + 1, std::ssize(spaced)),
               along_axis(builder, index, axis, std::ssize(spaced))};
  if (call.flag("reverse")) std::swap(order[0], order[1]);
  const Value counted = builder.apply(call.flag("exclusive") ? Op::less : Op::less_equal, order);
  const Value terms = builder.apply(
      Op::select, {counted, builder.reshape(x, spaced), builder.scalar(builder.dtype(x), 0)});
  return builder.squeeze(builder.reduce(Op::add, terms, {axis + 1}), {axis + 1});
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
  const Value x = widen(builder, call.input(0));
  const Value shifted = builder.apply(Op::subtract, {x, builder.reduce(Op::maximum, x, axes)});
  const Value sum = builder.reduce(Op::add, builder.apply(Op::exp, {shifted}), axes);
  return builder.cast(builder.apply(Op::subtract, {shifted, builder.apply(Op::log, {sum})}),
                      builder.dtype(call.input(0)));
}

constexpr auto operators = std::to_array<Operator>({
    {"ArgMax", position_of_extreme<Op::maximum>},
    {"ArgMin", position_of_extreme<Op::minimum>},
    {"CumSum", cumulative_sum},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<fold<Op::maximum>>},
    {"LogSoftmax", log_softmax},
    {"ReduceL2", reduction<euclidean_norm>},
    {"ReduceMax", reduction<fold<Op::maximum>>},
    {"ReduceMean", reduction<mean>},
    {"ReduceMin", reduction<fold<Op::minimum>>},
    {"ReduceProd", reduction<fold<Op::multiply>>},
    {"ReduceSum", reduction<fold<Op::add>, 13>},
    {"Softmax", softmax},
});

}  // namespace

std::span<const Operator> reduction_operators() { return operators; }

}  // namespace turnout::onnx
