// A library takes longer to start on a small matrix than to factor it. With the batch as the last
// axis, each step of an elimination is elementwise work on all the matrices at once.
#include "ir/matrices.h"
#include "passes/matrices.h"

namespace turnout {
namespace {

using enum Op;

/// Whether its operands are many small real matrices.
bool suits(GraphBuilder& b, const Node& node) {
  constexpr int64_t largest = 8;
  constexpr int64_t fewest = 1024;
  return std::ranges::all_of(node.inputs, [&](Value x) {
    const Shape shape = b.shape(x);
    const auto is_small = [](const Size& size) {
      return size.is_constant() && size.value() >= 1 && size.value() <= largest;
    };
    return is_float(b.dtype(x)) && std::all_of(shape.end() - 2, shape.end(), is_small) &&
           typical_value(element_count(Shape(shape.begin(), shape.end() - 2))) >= fewest;
  });
}

/// [batch..., rows, columns] as [rows, columns, matrices], or with `by_columns` its transpose.
Value batch_last(GraphBuilder& b, Value x, bool by_columns = false) {
  const Shape shape = b.shape(x);
  const Shape matrix(shape.end() - 2, shape.end());
  const Size count = element_count(Shape(shape.begin(), shape.end() - 2));
  const Value flat = b.permute(b.reshape(x, {count, element_count(matrix)}), {1, 0});
  const Value moved = b.reshape(flat, {matrix[0], matrix[1], count});
  return by_columns ? b.permute(moved, {1, 0, 2}) : moved;
}

Value batch_first(GraphBuilder& b, Value x, const TensorType& type) {
  const Shape shape = b.shape(x);
  const Value flat = b.reshape(b.cast(x, type.dtype), {shape[0] * shape[1], shape[2]});
  return b.reshape(b.permute(flat, {1, 0}), type.shape);
}

Value one_of(GraphBuilder& b, Value x, int64_t axis, int64_t which = 0) {
  return b.slice(x, axis, which, 1);
}
Value rest_of(GraphBuilder& b, Value x, int64_t axis) {
  return b.slice(x, axis, 1, b.shape(x)[axis] - 1);
}
Value less_product(GraphBuilder& b, Value x, Value y, Value z) {
  return b.apply(subtract, {x, b.apply(multiply, {y, z})});
}

/// 0, 1, ... along `axis` of `x`.
Value numbers_along(GraphBuilder& b, Value x, int64_t axis) {
  Shape shape(3, 1);
  shape[axis] = b.shape(x)[axis];
  return b.reshape(b.cast(b.iota(shape[axis]), DType::i32), shape);
}

/// `status`, or where that is 0 and `has_failed`, the number of this step.
Value noting(GraphBuilder& b, Value status, Value has_failed, int64_t step) {
  const Value is_first = b.apply(logical_and, {b.apply(equal, status, 0), has_failed});
  return b.apply(select, {is_first, b.scalar(DType::i32, static_cast<double>(step + 1)), status});
}

/// The row with the largest element in a column, and the others once it has changed places with
/// the first.
struct Pivot {
  Value number, row, others;

  Pivot(GraphBuilder& b, Value rows, int64_t column) {
    const Value numbers = numbers_along(b, rows, 0);
    const Value sizes = b.apply(abs, {one_of(b, rows, 1, column)});
    const Value is_smaller = b.apply(less, {sizes, b.reduce(maximum, sizes, {0})});
    number = b.reduce(minimum,
                      b.apply(select, {is_smaller, b.scalar(DType::i32, INT32_MAX), numbers}), {0});
    const Value is_chosen = b.apply(equal, {numbers, number});
    row = b.reduce(add, b.apply(select, {is_chosen, rows, b.scalar(b.dtype(rows), 0)}), {0});
    others = b.apply(select, {rest_of(b, is_chosen, 0), one_of(b, rows, 0), rest_of(b, rows, 0)});
  }
};

Value solve_all(GraphBuilder& b, const Node& node) {
  const auto& own = node.as<op::Matrix>();
  const Shape& shape = node.type().shape;
  const int64_t side = shape.end()[-2].value();
  Value rows =
      b.concat({batch_last(b, node.inputs[0], own.transposed), batch_last(b, node.inputs[1])}, 1);
  Values upper;  // each from its diagonal on
  Value status = b.scalar(DType::i32, 0);
  for (int64_t i = 0; i < side; ++i) {
    const Pivot pivot(b, rows, 0);
    upper.push_back(i + 1 < side ? pivot.row : rows);
    status = noting(b, status, b.apply(equal, one_of(b, upper[i], 1), 0), i);
    const Value factors = b.apply(divide, {one_of(b, pivot.others, 1), one_of(b, pivot.row, 1)});
    rows = less_product(b, rest_of(b, pivot.others, 1), factors, rest_of(b, pivot.row, 1));
  }
  Values solved(side);
  for (int64_t i = side; i-- > 0;) {
    Value sum = b.slice(upper[i], 1, side - i, shape.back());
    for (int64_t j = i + 1; j < side; ++j)
      sum = less_product(b, sum, one_of(b, upper[i], 1, j - i), solved[j]);
    solved[i] = b.apply(divide, {sum, one_of(b, upper[i], 1)});
  }
  const Value x = batch_first(b, b.concat(solved, 0), node.type());
  if (own.complaint.empty()) return x;
  return unless_failed(b, x, b.reshape(status, {shape.begin(), shape.end() - 2}), own.complaint);
}

Value substitute_all(GraphBuilder& b, const Node& node) {
  const auto& own = node.as<op::Matrix>();
  const Value a = batch_last(b, node.inputs[0], own.transposed);
  const Value right = batch_last(b, node.inputs[1]);
  const int64_t side = b.shape(a)[0].value();
  const auto row_at = [&](int64_t step) {
    return own.upper != own.transposed ? side - 1 - step : step;
  };
  Values solved(side);
  for (int64_t step = 0; step < side; ++step) {
    const int64_t i = row_at(step);
    const auto element = [&](int64_t j) { return one_of(b, one_of(b, a, 0, i), 1, j); };
    Value sum = one_of(b, right, 0, i);
    for (int64_t earlier = 0; earlier < step; ++earlier)
      sum = less_product(b, sum, element(row_at(earlier)), solved[row_at(earlier)]);
    solved[i] = own.unit ? sum : b.apply(divide, {sum, element(i)});
  }
  return batch_first(b, b.concat(solved, 0), node.type());
}

Values cholesky_of_all(GraphBuilder& b, const Node& node) {
  Value rest = batch_last(b, node.inputs[0]);
  const int64_t side = b.shape(rest)[0].value();
  Values columns;
  Value status = b.scalar(DType::i32, 0);
  for (int64_t j = 0; j < side; ++j) {
    const Value first = one_of(b, rest, 1);
    const Value corner = one_of(b, first, 0);
    status = noting(b, status, b.apply(less_equal, corner, 0), j);
    const Value root = b.add(sqrt, {corner});
    const Value column = b.apply(select, {b.apply(equal, numbers_along(b, first, 0), 0), root,
                                          b.apply(divide, {first, root})});
    columns.push_back(b.pad(column, {j, 0, 0}, {0, 0, 0}, identity_of(add, b.dtype(rest))));
    const Value below = rest_of(b, column, 0);
    rest = less_product(b, rest_of(b, rest_of(b, rest, 0), 1), below, b.permute(below, {1, 0, 2}));
  }
  return {batch_first(b, b.concat(columns, 1), node.type()), batch_first(b, status, node.types[1])};
}

/// Each row carries its number along, in a last column.
Values lu_of_all(GraphBuilder& b, const Node& node) {
  const Value a = batch_last(b, node.inputs[0], true);
  const Shape shape = b.shape(a);
  const int64_t width = shape[1].value();
  const Value numbers = b.cast(numbers_along(b, a, 0), b.dtype(a));
  Value rows = b.concat({a, b.broadcast_to(numbers, {shape[0], 1, shape[2]})}, 1);
  const Value columns = numbers_along(b, rows, 1);
  Values done;
  Value exchanges = b.full({DType::i32, {1, 1, shape[2]}}, 0);
  for (int64_t j = 0; j < std::min(shape[0].value() - 1, width); ++j) {
    const Pivot pivot(b, rows, j);
    done.push_back(pivot.row);
    exchanges = b.add(add, {exchanges, b.apply(minimum, pivot.number, 1)});
    const Value divisor = one_of(b, pivot.row, 1, j);
    const Value factors = b.apply(
        divide, {one_of(b, pivot.others, 1, j),
                 b.apply(select, {b.apply(equal, divisor, 0), b.scalar(b.dtype(a), 1), divisor})});
    const auto column_is = [&](Op comparison, int64_t number) {
      return b.apply(comparison, columns, static_cast<double>(number));
    };
    const Value stays = b.apply(logical_or, {column_is(less, j), column_is(equal, width)});
    rows = b.apply(
        select, {column_is(equal, j), factors, less_product(b, pivot.others, factors, pivot.row)});
    rows = b.apply(select, {stays, pivot.others, rows});
  }
  done.push_back(rows);
  const Value all = b.concat(done, 0);
  const Value order = b.cast(one_of(b, all, 1, width), DType::i32);
  const Value own = numbers_along(b, a, 0);
  const Value is_there = b.apply(equal, {order, b.permute(own, {1, 0, 2})});
  const Value places =
      b.reduce(add, b.apply(select, {is_there, own, b.scalar(DType::i32, 0)}), {0});
  return {batch_first(b, b.permute(b.slice(all, 1, 0, width), {1, 0, 2}), node.type()),
          batch_first(b, order, node.types[1]), batch_first(b, places, node.types[2]),
          batch_first(b, exchanges, node.types[3])};
}

/// Householder's reflection that clears `column` below the first row, with LAPACK's signs.
Value reflected(GraphBuilder& b, Value rows, int64_t column) {
  const Value x = one_of(b, rows, 1, column);
  const Value head = one_of(b, x, 0);
  const Value is_head = b.apply(equal, numbers_along(b, x, 0), 0);
  const Value sizes = b.add(abs, {x});
  // The squares of the elements themselves might leave the range of the type.
  const Value scale = b.reduce(maximum, sizes, {0});
  const Value scaled = b.apply(divide, {x, scale});
  const Value norm = b.add(
      multiply, {scale, b.add(sqrt, {b.reduce(add, b.add(multiply, {scaled, scaled}), {0})})});
  const Value opposite = b.add(copysign, {norm, head});
  const Value gap = b.add(add, {head, opposite});
  const Value normal =
      b.apply(select, {is_head, b.scalar(b.dtype(x), 1), b.apply(divide, {x, gap})});
  const Value along = b.reduce(add, b.apply(multiply, {normal, rows}), {0});
  const Value moved =
      less_product(b, rows, normal, b.apply(multiply, {along, b.add(divide, {gap, opposite})}));
  const Value is_clear = b.apply(equal, b.reduce(add, rest_of(b, sizes, 0), {0}), 0);
  return b.apply(select, {is_clear, rows, moved});
}

/// The reflections that turn A into R turn an identity beside it into the transpose of Q.
Values qr_of_all(GraphBuilder& b, const Node& node) {
  const Value a = batch_last(b, node.inputs[0], true);
  const Shape shape = b.shape(a);
  const int64_t width = shape[1].value();
  const Value own = numbers_along(b, a, 0);
  const Value identity = b.cast(b.apply(equal, {own, b.permute(own, {1, 0, 2})}), b.dtype(a));
  const Size vectors = node.types[1].shape.end()[-2];
  Value rows =
      vectors == 0 ? a : b.concat({a, b.broadcast_to(identity, {shape[0], shape[0], shape[2]})}, 1);
  Values done;
  for (int64_t j = 0; j < std::min(shape[0].value() - 1, width); ++j) {
    rows = reflected(b, rows, j);
    done.push_back(one_of(b, rows, 0));
    rows = rest_of(b, rows, 0);
  }
  done.push_back(rows);
  const Value all = b.concat(done, 0);
  return {batch_first(b, b.permute(b.slice(all, 1, 0, width), {1, 0, 2}), node.type()),
          vectors == 0 ? b.full(node.types[1], 0)
                       : batch_first(b, b.slice(b.slice(all, 0, 0, vectors), 1, width, shape[0]),
                                     node.types[1]),
          b.full(node.types[2], 0)};
}

}  // namespace

std::optional<Values> factor_small_matrices(GraphBuilder& b, const Node& node) {
  if (!is_matrix_operation(node.op) || !suits(b, node)) return std::nullopt;
  switch (node.op) {
    case solve: return Values{solve_all(b, node)};
    case triangular_solve: return Values{substitute_all(b, node)};
    case cholesky: return cholesky_of_all(b, node);
    case lu: return lu_of_all(b, node);
    case qr:
      return node.as<op::Matrix>().pivoted ? std::nullopt : std::optional(qr_of_all(b, node));
    default: return std::nullopt;
  }
}

}  // namespace turnout
