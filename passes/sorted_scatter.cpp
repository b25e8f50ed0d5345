// Once the updates are sorted by index, each place takes the sum of one range of them. That range
// has a few updates at either end, and whole blocks between them, whose sums are computed once. The
// range of blocks divides in the same way, and so on. No block that is used holds another place's
// updates, so a NaN stays where it belongs.

#include "passes/sorted_scatter.h"

#include "passes/sorting.h"

namespace turnout {
namespace {

using enum Op;

constexpr int block_bits = 4;
constexpr int block = 1 << block_bits;

/// For each place, the sum of the [before, count, after] `terms` from `begin` to `end`, of which
/// there are at most `most`.
Value sum_between(GraphBuilder& b, Value terms, Value begin, Value end, int64_t most) {
  const Size places = b.shape(begin)[0];
  const Value numbers =
      b.apply(add, {b.reshape(begin, {places, 1}), b.cast(b.iota(most), DType::i32)});
  const auto last = static_cast<double>(b.shape(terms)[1].value() - 1);
  const Value picked = b.gather(terms, {b.apply(minimum, numbers, last)}, 1);
  const Value is_own =
      b.reshape(b.apply(less, {numbers, b.reshape(end, {places, 1})}), {places, most, 1});
  return b.reduce(add, b.apply(select, {is_own, picked, b.scalar(b.dtype(terms), 0)}), {2});
}

Value sum_of_ranges(GraphBuilder& b, Value terms, Value begin, Value end) {
  const Shape shape = b.shape(terms);
  const int64_t count = shape[1].value();
  if (count <= 2 * block) return sum_between(b, terms, begin, end, count);
  const Value low =
      b.apply(minimum, {b.apply(bitwise_and, b.apply(add, begin, block - 1), -block), end});
  const Value high = b.apply(maximum, {b.apply(bitwise_and, end, -block), low});
  const Value ends = b.add(
      add, {sum_between(b, terms, begin, low, block), sum_between(b, terms, high, end, block)});
  const int64_t blocks = count / block;
  const Value whole =
      b.reshape(b.slice(terms, 1, 0, blocks * block), {shape[0], blocks, block, shape[2]});
  return b.add(add, {ends, sum_of_ranges(b, b.squeeze(b.reduce(add, whole, {2}), {2}),
                                         b.apply(shift_right, low, block_bits),
                                         b.apply(shift_right, high, block_bits))});
}

}  // namespace

Value scatter_in_sorted_order(GraphBuilder& b, const Node& node) {
  const auto& [dtype, shape] = node.type();
  const Values indices(node.inputs.begin() + 2, node.inputs.end());
  const auto first = shape.begin() + node.axis();
  const Shape indexed(first, first + std::ssize(indices));
  const Size before = element_count(Shape(shape.begin(), first));
  const Size after = element_count(Shape(first + std::ssize(indices), shape.end()));
  const Size places = element_count(indexed);
  const Size count = element_count(b.shape(indices[0]));

  // Integers add up alike in any order. This scatter also checks the indices.
  op::Indexing counting = node.as<op::Indexing>();
  counting.axis = 0;
  Values operands = {b.full({DType::i32, indexed}, 0),
                     b.full({DType::i32, b.shape(indices[0])}, 1)};
  operands.insert(operands.end(), indices.begin(), indices.end());
  const Value counts = b.reshape(b.add(scatter, operands, counting), {places});
  const Value end = b.scan(add, counts, 0);

  Value keys = b.scalar(DType::i64, 0);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Value extent = b.sizes({indexed[i]}, {});
    const Value given = b.cast(indices[i], DType::i64);
    const Value index =
        b.apply(select, {b.apply(less, given, 0), b.apply(add, {given, extent}), given});
    keys = b.apply(add, {b.apply(multiply, {keys, extent}), index});
  }
  const Value order = sorted_order(b, b.reshape(b.cast(keys, DType::u32), {count}));
  const Value updates = b.reshape(b.widen(node.inputs[1]), {before, count, after});
  // It is read twice, and in another order than it lies in.
  const Value sorted = b.add(contiguize, {b.gather(updates, {order}, 1)});
  const Value sums = sum_of_ranges(b, sorted, b.add(subtract, {end, counts}), end);

  const Value target = b.reshape(b.widen(node.inputs[0]), {before, places, 1, after});
  const Value is_spared = b.reshape(b.apply(equal, counts, 0), {places, 1, 1});
  const Value result = b.apply(select, {is_spared, target, b.add(add, {target, sums})});
  return b.narrow(b.reshape(result, shape), dtype);
}

}  // namespace turnout
