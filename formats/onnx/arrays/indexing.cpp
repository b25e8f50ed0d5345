// Operators that pick elements by their positions.
#include <array>

#include "formats/onnx/term.h"

namespace turnout::onnx {
namespace {

/// Exporters write the extremes of int64 for "to the end". No array is this long, and sums of
/// smaller numbers do not overflow.
constexpr int64_t endless = int64_t{1} << 61;

/// A position that may count from the end of `extent`, held within `low` and `high`.
Size clamp_position(const Size& position, const Size& extent, const Size& low, const Size& high) {
  const Interval bounds = position.bounds();
  if (bounds.low >= endless) return high;
  if (bounds.low >= 0) return min(position, high);
  if (bounds.high <= -endless) return min(low, high);
  const Size wrapped = max(position - extent * min(max(position, -1), 0), low);
  return bounds.high < 0 && provably_at_most(low, high) ? wrapped : min(wrapped, high);
}

Value slice_axis(GraphBuilder& builder, Call& call, Value x, int64_t axis, const Size& start,
                 const Size& end, Size step) {
  const Size extent = builder.shape(x)[axis];
  // A longer step picks the same elements, and would overflow a stride.
  constexpr int64_t long_step = int64_t{1} << 31;
  if (step.bounds().low < -long_step || step.bounds().high > long_step) {
    step = min(max(step, -extent - 1), extent + 1);
  }
  call.require(1 - is_positive(max(step, -step)), "a step is 0");
  const Size backward = 1 - is_positive(step);
  const Size first = clamp_position(start, extent, 0, extent - backward);
  const Size stop = clamp_position(end, extent, -backward, extent - backward);
  Size count = ceil_divide(stop - first, step);
  if (backward != 0 || !provably_at_most(first, stop)) count = max(count, 0);
  return first == 0 && count == extent && step == 1 ? x
                                                    : builder.slice(x, axis, first, count, step);
}

Value slice(GraphBuilder& builder, Call& call) {
  Value x = call.input(0);
  const bool by_attributes = call.opset() < 10;
  const Shape starts = by_attributes ? to_shape(call.integers("starts")) : call.sizes(1);
  const Shape ends = by_attributes ? to_shape(call.integers("ends")) : call.sizes(2);
  const Extents axes = call.axes(3, 10).value_or(axis_range(0, std::ssize(starts)));
  const Shape steps = call.has_input(4) ? call.sizes(4) : Shape(starts.size(), 1);
  expect(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
      steps.size());
  normalize_axes(axes, builder.rank(x));  // refuses a repeated axis
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(builder, call, x, normalize_axis(axes[i], builder.rank(x)), starts[i], ends[i],
                   steps[i]);
  }
  return x;
}

Value gather(GraphBuilder& builder, Call& call) {
  return builder.gather(call.input(0), {call.input(1)}, call.integer("axis", 0));
}

/// Each element's own position on `axis`, ready to be broadcast to `shape`.
Value positions(GraphBuilder& builder, const Shape& shape, int64_t axis) {
  return along_axis(builder, builder.iota(shape[axis]), axis, std::ssize(shape));
}

Value gather_elements(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const Value chosen = call.input(1);
  const int64_t rank = builder.rank(x);
  expect(builder.rank(chosen) == rank, "the data has rank {} and the indices {}", rank,
         builder.rank(chosen));
  return builder.gather(x, indices_along({builder, chosen}, call.integer("axis", 0)), 0);
}

Value gather_nd(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const Value tuples = input_with_fixed_last_size(builder, call, 1);
  const int64_t batch_rank = call.integer("batch_dims", 0);
  Shape shape = builder.shape(tuples);
  const Size length = shape.back();
  shape.pop_back();
  expect(batch_rank >= 0 && batch_rank <= std::ssize(shape) && length.value() >= 1 &&
             length.value() <= builder.rank(x) - batch_rank,
         "indices {} with batch_dims {} do not suit data {}", to_string(builder.shape(tuples)),
         batch_rank, to_string(builder.shape(x)));
  Values indices;
  for (int64_t axis = 0; axis < batch_rank; ++axis) {
    const Size extent = builder.shape(x)[axis];
    call.require(extent - shape[axis], "the batch sizes differ: {} and {}", {extent, shape[axis]});
    indices.push_back(positions(builder, shape, axis));
  }
  for (int64_t i = 0; i < length.value(); ++i) {
    indices.push_back(builder.reshape(builder.slice(tuples, -1, i, 1), shape));
  }
  return builder.gather(x, indices, 0);
}

Value trilu(GraphBuilder& builder, Call& call) {
  const Value x = call.input_of_rank(0, 2);
  const Shape shape = builder.shape(x);
  const int64_t rank = builder.rank(x);
  const Value diagonal = builder.apply(
      Op::subtract, {positions(builder, shape, rank - 1), positions(builder, shape, rank - 2)});
  const Value edge =
      call.has_input(1) ? builder.reshape(call.input(1), {}) : builder.scalar(DType::i64, 0);
  const Value kept = builder.apply(
      Op::less_equal, call.flag("upper", true) ? Values{edge, diagonal} : Values{diagonal, edge});
  return builder.apply(Op::select, {kept, x, builder.scalar(builder.dtype(x), 0)});
}

constexpr auto operators = std::to_array<Operator>({
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"Slice", slice},
    {"Trilu", trilu},
});

}  // namespace

std::span<const Operator> indexing_operators() { return operators; }

}  // namespace turnout::onnx
