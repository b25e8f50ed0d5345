// A library takes longer to start on a small system than to solve it. With the batch as the last
// axis, each step of Gaussian elimination is elementwise work on all the systems at once.
#include "passes/matrices.h"

namespace turnout {
namespace {

using enum Op;

/// [batch..., rows, columns] as [rows, columns, systems].
Value systems_last(GraphBuilder& b, Value x, const Size& systems) {
  const Shape shape = b.shape(x);
  const Shape matrix(shape.end() - 2, shape.end());
  const Value flat = b.reshape(x, {systems, element_count(matrix)});
  return b.reshape(b.permute(flat, {1, 0}), {matrix[0], matrix[1], systems});
}

Value first_of(GraphBuilder& b, Value x, int64_t axis) { return b.slice(x, axis, 0, 1); }
Value rest_of(GraphBuilder& b, Value x, int64_t axis) {
  return b.slice(x, axis, 1, b.shape(x)[axis] - 1);
}

/// Returns the row with the largest first element, and leaves in `rows` the others without theirs.
Value eliminate(GraphBuilder& b, Value& rows) {
  const Size count = b.shape(rows)[0];
  if (count == 1) return rows;
  const Value numbers = b.reshape(b.cast(b.iota(count), DType::i32), {count, 1, 1});
  const Value sizes = b.apply(abs, {first_of(b, rows, 1)});
  const Value is_smaller = b.apply(less, {sizes, b.reduce(maximum, sizes, {0})});
  const Value chosen = b.reduce(
      minimum, b.apply(select, {is_smaller, b.scalar(DType::i32, INT32_MAX), numbers}), {0});
  const Value is_chosen = b.apply(equal, {numbers, chosen});
  const Value pivots =
      b.reduce(add, b.apply(select, {is_chosen, rows, b.scalar(b.dtype(rows), 0)}), {0});
  const Value others =
      b.apply(select, {rest_of(b, is_chosen, 0), first_of(b, rows, 0), rest_of(b, rows, 0)});
  const Value factors = b.apply(divide, {first_of(b, others, 1), first_of(b, pivots, 1)});
  rows = b.apply(subtract,
                 {rest_of(b, others, 1), b.apply(multiply, {factors, rest_of(b, pivots, 1)})});
  return pivots;
}

}  // namespace

std::optional<Value> solve_small_systems(GraphBuilder& b, const Node& node) {
  constexpr int64_t largest = 8;
  constexpr int64_t fewest_systems = 1024;
  const auto& [dtype, shape] = node.type();
  const auto& own = node.as<op::Matrix>();
  const Shape batch(shape.begin(), shape.end() - 2);
  const Size systems = element_count(batch);
  const Size& side = shape.end()[-2];
  const Size& columns = shape.back();
  const auto is_small = [](const Size& size) {
    return size.is_constant() && size.value() >= 1 && size.value() <= largest;
  };
  if (!is_float(dtype) || !is_small(side) || !is_small(columns) ||
      typical_value(systems) < fewest_systems)
    return std::nullopt;

  Value a = systems_last(b, node.inputs[0], systems);
  if (own.transposed) a = b.permute(a, {1, 0, 2});
  Value rows = b.concat({a, systems_last(b, node.inputs[1], systems)}, 1);
  Values upper;  // each from its diagonal on, as [1, elements, systems]
  while (std::ssize(upper) < side.value()) upper.push_back(eliminate(b, rows));

  Values solved(upper.size());
  Value status = b.full({DType::i32, {1, 1, systems}}, 0);
  for (int64_t i = side.value(); i-- > 0;) {
    Value sum = b.slice(upper[i], 1, side - i, columns);
    for (int64_t j = i + 1; j < side.value(); ++j)
      sum =
          b.apply(subtract, {sum, b.apply(multiply, {b.slice(upper[i], 1, j - i, 1), solved[j]})});
    const Value pivot = first_of(b, upper[i], 1);
    solved[i] = b.apply(divide, {sum, pivot});
    status = b.apply(select, {b.apply(equal, pivot, 0),
                              b.scalar(DType::i32, static_cast<double>(i + 1)), status});
  }
  const Value flat = b.reshape(b.concat(solved, 0), {side * columns, systems});
  const Value x = b.reshape(b.permute(flat, {1, 0}), shape);
  return own.complaint.empty() ? x : unless_failed(b, x, b.reshape(status, batch), own.complaint);
}

}  // namespace turnout
