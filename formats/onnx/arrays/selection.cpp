// Operators that choose elements by their values.
#include <array>

#include "formats/onnx/arrays/ordering.h"
#include "ir/control.h"

namespace turnout::onnx {
namespace {

Value nonzero(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const Term places = true_positions(x.cast(DType::boolean).flattened());
  const Size count = places.extent(0);
  if (x.rank() == 0) return builder.full({DType::i64, {0, count}}, 0);
  const Shape strides = dense_strides(x.shape());
  Values rows;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    rows.push_back((places / strides[axis] % x.extent(axis)).reshape({1, count}));
  return builder.concat(rows, 0);
}

Value compress(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input(0));
  const Term condition = input_term(builder, call, 1, 1);
  expect(condition.dtype() == DType::boolean, "the condition is {}, not bool", condition.dtype());
  return (call.has("axis") ? x : x.flattened())
      .gather({true_positions(condition)}, call.integer("axis", 0));
}

Value top_k(GraphBuilder& builder, Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const Term x = input_term(builder, call, 0).move_axis(axis, -1);
  const Size count = call.opset() < 10 ? call.integer("k") : call.size(1);
  call.require(min(count, 0) + min(x.extent(-1) - count, 0), "k is {}, but the axis has size {}",
               {count, x.extent(-1)});
  call.ignore("sorted");  // any order will do if it is 0
  const Term order = leading_order(x, max(count, 0), call.flag("largest", true));
  call.set_output(1, order.move_axis(-1, axis));
  return take_along(x, order).move_axis(-1, axis);
}

/// Sorts the rows of a matrix by one column after the other, from the last.
Term lexical_order(const Term& rows) {
  GraphBuilder& builder = rows.builder();
  if (rows.extent(1) == 1) return sorted_order(rows.at(1, 0));
  const ForLoop loop{
      rows.extent(1), {builder.iota(rows.extent(0))}, {rows.permute({1, 0})}, {}, true};
  return rows.like(add_for(builder, loop, [&](GraphBuilder& b, const Values& in) -> Values {
    b.set_name(builder.name());
    const Term order(b, in[0]);
    return {order.gather({sorted_order(Term(b, in[1]).gather({order}))})};
  })[0]);
}

/// `values`, each moved to the position that a permutation gives for it.
Term placed(const Term& values, const Term& permutation) {
  return scatter_unique(values.like(0).broadcast_to(values.shape()), values, {permutation});
}

Value unique(GraphBuilder& builder, Call& call) {
  Term x(builder, call.input(0));
  if (!call.has("axis")) x = x.flattened();
  const int64_t axis = call.integer("axis", 0);
  const Size length = x.extent(axis);
  const Shape slices = x.move_axis(axis, 0).shape();
  const Term rows =
      x.move_axis(axis, 0).reshape({length, element_count(std::span(slices).subspan(1))});
  const Term order = lexical_order(rows);

  const Term position = Term::iota(builder, length);
  const Term sorted = ordinals(rows.gather({order}));
  const Term differs = !sorted.equals(sorted.gather({(position - 1).at_least(0)}));
  const Term opens_group = position.equals(0) | differs.reduce_away(Op::maximum, {1});
  const Term starts = true_positions(opens_group);
  const Size groups = starts.extent(0);
  const Value end = builder.sizes({length}, {1});
  Term counts = x.like(builder.concat({starts, end}, 0)).slice(0, 1, groups) - starts;
  Term firsts = order.gather({starts});
  Term inverse = placed(opens_group.cast(DType::i64).scan(Op::add, 0) - 1, order);
  if (!call.flag("sorted", true)) {
    const Term appearance = sorted_order(firsts.cast(DType::u32));
    firsts = firsts.gather({appearance});
    counts = counts.gather({appearance});
    inverse = placed(Term::iota(builder, groups), appearance).gather({inverse});
  }
  call.set_output(1, firsts);
  call.set_output(2, inverse);
  call.set_output(3, counts);
  return x.gather({firsts}, axis);
}

constexpr auto operators = std::to_array<Operator>({
    {"Compress", compress},
    {"NonZero", nonzero},
    {"TopK", top_k},
    {"Unique", unique},
});

}  // namespace

std::span<const Operator> selection_operators() { return operators; }

}  // namespace turnout::onnx
