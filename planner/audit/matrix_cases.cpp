#include "planner/audit/matrix_cases.h"

#include "ir/rewrite.h"
#include "passes/matrices.h"
#include "passes/transforms/matrix_derivatives.h"

namespace turnout::audit {
namespace {

using enum Op;

/// Hermitian, and so heavy on the diagonal that it is positive definite and well conditioned.
Value positive(GraphBuilder& b, Value x) {
  const double weight = 4 * static_cast<double>(b.shape(x).back().value()) + 16;
  return b.apply(
      add, {b.apply(add, {x, adjoint(b, x)}), b.apply(multiply, identity_like(b, x), weight)});
}

Value scale_columns(GraphBuilder& b, Value matrices, Value scales) {
  Shape shape = b.shape(scales);
  shape.insert(shape.end() - 1, 1);
  return b.apply(multiply, {matrices, b.cast(b.reshape(scales, shape), b.dtype(matrices))});
}

/// Eigenvectors need not be orthogonal, so this is A plus what is left of A V = V W.
Value through_eig(GraphBuilder& b, Value a, Value values, Value vectors) {
  a = b.cast(a, b.dtype(values));
  return b.apply(add,
                 {a, b.apply(subtract, {b.matmul(a, vectors), scale_columns(b, vectors, values)})});
}

Value factored_and_multiplied(GraphBuilder& b, Op op, Value a) {
  op::Matrix attributes{};
  if (op != cholesky && op != lu) attributes.vectors = 1;
  const Values parts =
      add_node(b.graph(), {op, {op == cholesky ? a : transposed(b, a)}, attributes, {}, b.name()});
  const auto matrix = [&](int i) { return transposed(b, parts[i]); };
  const auto upper_square = [&] {
    return triangle_of(b, b.slice(matrix(0), -2, 0, b.shape(a).back()), true);
  };
  switch (op) {
    case cholesky: {
      const Value lower = triangle_of(b, parts[0], false);
      return b.matmul(lower, adjoint(b, lower));
    }
    case lu: {
      const Value lower =
          b.apply(add, {triangle_of(b, matrix(0), false, true), identity_like(b, a)});
      return take_rows(b, b.matmul(lower, upper_square()), parts[2]);
    }
    case qr: return b.matmul(matrix(1), upper_square());
    case eigh: return b.matmul(scale_columns(b, matrix(1), parts[0]), adjoint(b, matrix(1)));
    case eig: return through_eig(b, a, parts[0], matrix(1));
    default: return b.matmul(scale_columns(b, matrix(1), parts[0]), matrix(2));
  }
}

}  // namespace

Case matrix_case(Op op, DType dtype, int64_t rows, int64_t columns) {
  constexpr int64_t batches = 2;
  const int64_t side = std::min(rows, columns);
  const bool is_square = op != lu && op != qr && op != svd;
  Case c{op, {}, dtype, {{dtype, {batches, is_square ? side : std::max(rows, columns), side}}}};
  c.terms = is_square ? side : std::max(rows, columns);
  if (op == triangular_solve) {
    c.operands.push_back({dtype, {batches, side, std::max(rows, columns)}});
    c.build = [](GraphBuilder& b, const Values& x) {
      return b.add(triangular_solve, {positive(b, x[0]), x[1]});
    };
    return c;
  }
  const auto matrix = [op](GraphBuilder& b, const Values& x) {
    return op == cholesky || op == eigh ? positive(b, x[0]) : x[0];
  };
  c.build = [=](GraphBuilder& b, const Values& x) {
    return factored_and_multiplied(b, op, matrix(b, x));
  };
  c.expected = [=](GraphBuilder& b, const Values& x) {
    const Value a = matrix(b, x);
    return op == eig ? b.cast(a, pair_type(part_type(b.dtype(a)))) : a;
  };
  return c;
}

}  // namespace turnout::audit
