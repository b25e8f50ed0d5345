#include "passes/matrices.h"

#include <cfloat>

#include "base/required.h"
#include "ir/rewrite.h"
#include "passes/decompose.h"

namespace turnout {
namespace {

using enum Op;

struct Factors {
  Value by_columns, order, places, exchanges;

  Factors(GraphBuilder& b, Value a) {
    const Value first = b.add(lu, {transposed(b, a)});
    const Values all = factor_small_matrices(b, Node(b.graph().node(first)))
                           .value_or(results_of(b.graph(), first.node));
    std::tie(by_columns, order, places, exchanges) = std::tuple(all[0], all[1], all[2], all[3]);
  }
};

Value reduce_rows(GraphBuilder& b, Op combine, Value x) {
  const Value reduced = b.reduce(combine, x, {-1});
  const Node node = b.graph().node(reduced);
  return b.squeeze(spell_out(b, node).value_or(reduced), {-1});
}

}  // namespace

Value take_rows(GraphBuilder& b, Value matrices, Value rows) {
  const Shape shape = b.shape(matrices);
  const Size batches = element_count(std::span(shape).first(shape.size() - 2));
  const Size& height = shape.end()[-2];
  const Value picked = b.gather(b.reshape(matrices, {batches, height, shape.back()}),
                                {b.reshape(b.iota(batches), {batches, 1}),
                                 b.cast(b.reshape(rows, {batches, height}), DType::i64)},
                                0);
  return b.reshape(picked, shape);
}

Value column_is(GraphBuilder& b, Op comparison, Value matrices, int64_t offset) {
  const Shape shape = b.shape(matrices);
  const Value rows = b.reshape(b.iota(shape.end()[-2]), {shape.end()[-2], 1});
  return b.apply(comparison,
                 {b.iota(shape.back()), b.apply(add, rows, static_cast<double>(offset))});
}

Value triangle_of(GraphBuilder& b, Value matrices, bool upper, bool strict) {
  const Value is_left = column_is(b, upper == strict ? less_equal : less, matrices);
  const Value zero = b.scalar(b.dtype(matrices), 0);
  return b.apply(select, {is_left, upper ? zero : matrices, upper ? matrices : zero});
}

Value diagonal_of(GraphBuilder& b, Value squares) {
  Shape shape = b.shape(squares);
  const Size side = shape.back();
  shape.pop_back();
  shape.back() *= side;
  return b.slice(b.reshape(squares, shape), -1, 0, side, side + 1);
}

Value identity_like(GraphBuilder& b, Value squares) {
  const Value ones = b.cast(column_is(b, equal, squares), b.dtype(squares));
  return b.broadcast_to(ones, b.shape(squares));
}

Value first_flagged(GraphBuilder& b, Value flags) {
  const Value none = b.scalar(DType::i32, INT32_MAX);
  const Value numbers = b.cast(b.apply(add, b.iota(b.shape(flags).back()), 1), DType::i32);
  const Value first = reduce_rows(b, minimum, b.apply(select, {flags, numbers, none}));
  return b.apply(select, {b.apply(equal, {first, none}), b.scalar(DType::i32, 0), first});
}

// A status is an index into a table of one row, so the check of indices reports it.
Value unless_failed(GraphBuilder& b, Value x, Value status, std::string complaint) {
  const Value table = b.constant(Array::of_integers(DType::i32, {1, 2}, {1, 0}));
  const Value rows =
      b.add(gather, {table, status}, op::Indexing{.complaint = std::move(complaint)});
  Shape shape = b.shape(status);
  shape.resize(b.rank(x), 1);
  const Value is_sound = b.apply(equal, b.reshape(b.slice(rows, -1, 0, 1), shape), 1);
  return b.apply(select, {is_sound, x, b.scalar(b.dtype(x), NAN)});
}

Value add_solve(GraphBuilder& b, Op op, Value a, Value right, const op::Matrix& attributes) {
  if (b.rank(right) > b.rank(a)) {
    const Value beside = b.move_axis(right, 0, -1);
    Shape shape = b.shape(beside);
    const Shape apart(shape.end() - 2, shape.end());
    shape.pop_back();
    shape.back() = element_count(apart);
    const Value x = add_solve(b, op, a, b.reshape(beside, shape), attributes);
    shape = b.shape(x);
    shape.pop_back();
    shape.insert(shape.end(), apart.begin(), apart.end());
    return b.move_axis(b.reshape(x, shape), -1, 0);
  }
  const auto batch_of = [&](Value x) {
    const Shape shape = b.shape(x);
    return Shape(shape.begin(), shape.end() - 2);
  };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(right));
  const auto widened = [&](Value x) {
    Shape shape = b.shape(x);
    shape.insert(shape.erase(shape.begin(), shape.end() - 2), batch.begin(), batch.end());
    return b.broadcast_to(x, shape);
  };
  return b.add(op, {widened(a), widened(right)}, attributes);
}

Value spell_solve(GraphBuilder& b, const Node& node) {
  const Factors factors(b, node.inputs[0]);
  const Value both = factors.by_columns;
  const auto& own = node.as<op::Matrix>();
  Value x = node.inputs[1];
  // The factors lie by columns, so L is above the diagonal and each is transposed already.
  if (own.transposed) {
    x = b.add(triangular_solve, {both, x});
    x = b.add(triangular_solve, {both, x}, op::Matrix{.upper = true, .unit = true});
    x = take_rows(b, x, factors.places);
  } else {
    x = b.add(triangular_solve, {both, take_rows(b, x, factors.order)},
              op::Matrix{.upper = true, .unit = true, .transposed = true});
    x = b.add(triangular_solve, {both, x}, op::Matrix{.transposed = true});
  }
  if (own.complaint.empty()) return x;
  return unless_failed(b, x, first_flagged(b, b.apply(equal, diagonal_of(b, both), 0)),
                       own.complaint);
}

Value spell_determinant(GraphBuilder& b, const Node& node) {
  const Factors factors(b, node.inputs[0]);
  const op::Form form = required(node.as<op::Matrix>().form);
  const Value pivots = diagonal_of(b, factors.by_columns);
  const DType dtype = b.dtype(pivots);
  const Value sizes = b.add(abs, {pivots});
  const Value logarithm = reduce_rows(b, add, b.add(log, {sizes}));
  if (form == op::Form::log) return logarithm;

  const auto signed_product = [&](Value terms) {
    const Value product = reduce_rows(b, multiply, terms);
    const Value is_even = b.apply(equal, b.apply(bitwise_and, factors.exchanges, 1), 0);
    return b.apply(select, {is_even, product, b.apply(subtract, {b.scalar(dtype, 0), product})});
  };
  const Value directions = is_complex(dtype) ? b.apply(divide, {pivots, b.cast(sizes, dtype)})
                                             : b.apply(copysign, {b.scalar(dtype, 1), pivots});
  const Value sign = signed_product(
      b.apply(select, {b.apply(less, {b.scalar(b.dtype(sizes), 0), sizes}), directions, pivots}));
  if (form == op::Form::sign) return sign;

  // The plain product is the more exact, unless a part of it may leave the range of the type.
  const Value reach = reduce_rows(b, add, b.add(abs, {b.add(log, {sizes})}));
  const double range = -std::log(part_type(dtype) == DType::f32 ? FLT_MIN : DBL_MIN);
  return b.apply(select, {b.apply(less, reach, range), signed_product(pivots),
                          b.apply(multiply, {sign, b.cast(b.add(exp, {logarithm}), dtype)})});
}

}  // namespace turnout
