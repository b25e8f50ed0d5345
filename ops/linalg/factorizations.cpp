#include "ir/rewrite.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"
#include "ops/linalg/operands.h"
#include "passes/matrices.h"

namespace turnout::linalg {
namespace {

Values factor(GraphBuilder& b, Op op, Value x, op::Matrix attributes = {}) {
  return add_node(b.graph(), {op, {x}, std::move(attributes), {}, b.name()});
}

/// The values, then each kind of vector, of `eigh`, `eig` or `svd`.
Tensors iterate(std::string_view name, Op op, const Tensor& x, int vectors, bool upper = false) {
  const auto build = [=, name = std::string(name)](GraphBuilder& b, const Values& in) {
    Value a = op == Op::eigh ? triangle_of(b, in[0], upper) : in[0];
    // The libraries print to the terminal or iterate for long on what is not finite.
    const auto is_finite = [&](Value part) {
      return b.apply(Op::less, b.add(Op::abs, {part}), INFINITY);
    };
    const Value finite = is_complex(b.dtype(a))
                             ? b.apply(Op::logical_and, {is_finite(b.add(Op::real, {a})),
                                                         is_finite(b.add(Op::imag, {a}))})
                             : is_finite(a);
    const Value is_sound = b.reduce(Op::minimum, finite, {-2, -1});
    const Value is_spoiled = b.cast(b.add(Op::logical_not, {is_sound}), DType::i32);
    a = b.apply(Op::select, {is_sound, a, b.scalar(b.dtype(a), 0)});

    Values results = factor(b, op, transposed(b, a), {.vectors = vectors, .upper = upper});
    const Value status = unless_failed(b, results.back(), b.squeeze(is_spoiled, {-2, -1}),
                                       name + ": the matrix has an infinity or a NaN");
    results.pop_back();
    for (Value& result : results) {
      if (b.rank(result) == b.rank(a)) result = transposed(b, result);
      result = unless_failed(b, result, status, name + ": the iteration does not converge");
    }
    return results;
  };
  return operation_on(name, {static_cast<int64_t>(op), vectors, upper}, {as_inexact(name, x)},
                      build);
}

SvdResult tall_svd(std::string_view name, const Tensor& x, int vectors) {
  const Tensors results = iterate(name, Op::svd, x, vectors);
  return {results[1], results[0], results[2]};
}

SvdResult transposed(const SvdResult& parts) {
  return {matrix_transpose(parts.vh), parts.s, matrix_transpose(parts.u)};
}

}  // namespace

CholeskyResult cholesky_for(std::string_view name, const Tensor& x, bool upper, bool may_fail) {
  expect_squares(name, x);
  const auto build = [=, name = std::string(name)](GraphBuilder& b, const Values& in) -> Values {
    const Values results = factor(b, Op::cholesky, in[0]);
    // A library may take a NaN for a positive number.
    const Value diagonal = diagonal_of(b, results[0]);
    const Value first_nan =
        first_flagged(b, b.add(Op::logical_not, {b.apply(Op::equal, {diagonal, diagonal})}));
    const Value status =
        b.apply(Op::select, {b.apply(Op::equal, results[1], 0), first_nan, results[1]});
    const Value lower = triangle_of(b, results[0], false);
    if (!may_fail) {
      return {unless_failed(b, lower, status,
                            name + ": the matrix is not positive definite: its leading minor of "
                                   "order {} is not positive"),
              status};
    }
    Shape shape = b.shape(status);
    shape.resize(b.rank(lower), 1);
    const Value is_sound = b.apply(Op::equal, b.reshape(status, shape), 0);
    return {b.apply(Op::select, {is_sound, lower, b.scalar(b.dtype(lower), NAN)}), status};
  };
  const Tensor a = as_inexact(name, x);
  const Tensors results = operation_on(name, {static_cast<int64_t>(Op::cholesky), may_fail},
                                       {upper ? matrix_transpose(a) : a}, build);
  return {upper ? matrix_transpose(results[0]) : results[0], results[1]};
}

Tensor cholesky(const Tensor& x, bool upper) {
  return cholesky_for("cholesky", x, upper, false).factor;
}

CholeskyResult cholesky_ex(const Tensor& x, bool upper) {
  return cholesky_for("cholesky_ex", x, upper, true);
}

LuResult lu(const Tensor& x, bool p_indices) {
  expect_matrices("lu", x);
  const auto build = [=](GraphBuilder& b, const Values& in) -> Values {
    const Values results = factor(b, Op::lu, transposed(b, in[0]));
    const Value both = transposed(b, results[0]);
    Shape shape = b.shape(both);
    const Size rows = shape.end()[-2];
    const Size least = min(rows, shape.back());
    const Value left = b.slice(both, -1, 0, least);
    Value p = b.cast(results[2], DType::i64);
    if (!p_indices) {
      shape.back() = 1;
      p = b.cast(b.apply(Op::equal, {b.reshape(p, shape), b.iota(rows)}), part_type(b.dtype(both)));
    }
    return {p,
            b.apply(Op::select, {column_is(b, Op::equal, left), b.scalar(b.dtype(both), 1),
                                 triangle_of(b, left, false)}),
            triangle_of(b, b.slice(both, -2, 0, least), true)};
  };
  const Tensors results = operation_on("lu", {p_indices}, {as_inexact("lu", x)}, build);
  return {results[0], results[1], results[2]};
}

QrResult qr(const Tensor& x, std::string_view mode, bool pivoting) {
  expect_matrices("qr", x);
  const bool is_complete = mode == "complete" || mode == "full";
  require(is_complete || mode == "reduced" || mode == "economic" || mode == "r",
          "qr: '{}' is not a mode; expected reduced, complete or r", mode);
  const int vectors = mode == "r" ? 0 : 1 + int{is_complete};
  const auto build = [=](GraphBuilder& b, const Values& in) -> Values {
    const Values results =
        factor(b, Op::qr, transposed(b, in[0]), {.vectors = vectors, .pivoted = pivoting});
    const Shape shape = b.shape(in[0]);
    Value r = transposed(b, results[0]);
    if (!is_complete) r = b.slice(r, -2, 0, min(shape.end()[-2], shape.back()));
    return {transposed(b, results[1]), triangle_of(b, r, true), b.cast(results[2], DType::i64)};
  };
  const Tensors results = operation_on("qr", {vectors, pivoting}, {as_inexact("qr", x)}, build);
  return {vectors != 0 ? std::optional(results[0]) : std::nullopt, results[1],
          pivoting ? std::optional(results[2]) : std::nullopt};
}

EigenResult eig(const Tensor& x, bool left) {
  expect_squares("eig", x);
  const Tensors results = iterate("eig", Op::eig, x, left ? 2 : 1);
  return {results[0], results[1], left ? std::optional(results[2]) : std::nullopt};
}

Tensor eigvals(const Tensor& x) {
  expect_squares("eigvals", x);
  return iterate("eigvals", Op::eig, x, 0)[0];
}

EigenResult eigh(const Tensor& x, bool upper) {
  expect_squares("eigh", x);
  const Tensors results = iterate("eigh", Op::eigh, x, 1, upper);
  return {results[0], results[1]};
}

Tensor eigvalsh(const Tensor& x, bool upper) {
  expect_squares("eigvalsh", x);
  return iterate("eigvalsh", Op::eigh, x, 0, upper)[0];
}

SvdResult svd_for(std::string_view name, const Tensor& x, int vectors) {
  expect_matrices(name, x);
  const Truth is_wide = rows_of(x) < columns_of(x);
  if (is_certain(is_wide)) return transposed(tall_svd(name, matrix_transpose(x), vectors));
  if (is_certain(!is_wide)) return tall_svd(name, x, vectors);
  // Rows of zeros make it tall.
  const auto [u, s, vh] = tall_svd(name, fitted(x, -2, max(rows_of(x), columns_of(x))), vectors);
  const Integer least = min(rows_of(x), columns_of(x));
  if (vectors == 0) return {u, narrow(s, -1, 0, least), vh};
  return {narrow(narrow(u, -2, 0, rows_of(x)), -1, 0, least), narrow(s, -1, 0, least),
          narrow(vh, -2, 0, least)};
}

SvdResult svd(const Tensor& x, bool full_matrices) {
  expect_matrices("svd", x);
  if (rows_of(x) >= columns_of(x)) return tall_svd("svd", x, full_matrices ? 2 : 1);
  return transposed(tall_svd("svd", matrix_transpose(x), full_matrices ? 2 : 1));
}

Tensor svdvals(const Tensor& x) { return svd_for("svdvals", x, 0).s; }

}  // namespace turnout::linalg
