// Square systems, inverses and determinants.
#include "ops/linalg/operands.h"
#include "passes/matrices.h"

namespace turnout::linalg {
namespace {

struct System {
  Op op = Op::solve;
  bool transposed = false;
  bool upper = false;
  bool unit = false;
  bool complains = true;
};

Tensor solve_system(std::string_view name, const System& system, const Tensor& a, const Tensor& b) {
  const auto build = [system, name = std::string(name)](GraphBuilder& g, const Values& in) {
    op::Matrix attributes{
        .upper = system.upper, .unit = system.unit, .transposed = system.transposed};
    const std::string complaint = name + ": the matrix is singular: pivot {} is zero";
    if (system.complains && system.op == Op::solve) attributes.complaint = complaint;
    const Value x = add_solve(g, system.op, in[0], in[1], attributes);
    if (!system.complains || system.op == Op::solve || system.unit) return x;
    Shape batch = g.shape(x);
    batch.resize(batch.size() - 2);
    const Value status = first_flagged(g, g.apply(Op::equal, diagonal_of(g, in[0]), 0));
    return unless_failed(g, x, g.broadcast_to(status, batch), complaint);
  };
  return lazy::operation(name,
                         {static_cast<int64_t>(system.op), system.transposed, system.upper,
                          system.unit, system.complains},
                         {a, b}, build);
}

/// Calls `solver` on operands of one type, with the unknowns in columns.
Tensor in_columns(std::string_view name, const Tensor& a, const Tensor& b, bool left,
                  const std::function<Tensor(const Tensor&, const Tensor&)>& solver) {
  expect_squares(name, a);
  require(b.ndim() == 0 ? Truth(false) : b.extent(left && b.ndim() > 1 ? -2 : -1) == rows_of(a),
          "{}: a matrix of {} does not fit a right side of {}", name, a.shape(), b.shape());
  const Tensors both = promote({a, b});
  const Tensor matrix = as_inexact(name, both[0]);
  const Tensor right = as_inexact(name, both[1]);
  if (b.ndim() == 1) return squeeze(solver(matrix, expand_dims(right, -1)), {-1});
  return left ? solver(matrix, right) : matrix_transpose(solver(matrix, matrix_transpose(right)));
}

Tensor solve_positive(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  // The upper triangle, transposed, is the lower one of the conjugate, and so is the transpose.
  const Tensor l =
      cholesky_for("solve", options.lower ? a : matrix_transpose(a), false, false).factor;
  const auto through = [&](bool transposed, const Tensor& x) {
    return solve_system(
        "solve", {.op = Op::triangular_solve, .transposed = transposed, .complains = false}, l, x);
  };
  if (options.lower == options.left) return conj(through(true, conj(through(false, b))));
  return through(true, conj(through(false, conj(b))));
}

Tensor mirrored(const Tensor& a, bool lower, bool conjugates) {
  const Tensor strict = lower ? tril(a, -1) : triu(a, 1);
  const Tensor diagonal = triu(tril(conjugates ? real(a) : a));
  return strict + (conjugates ? adjoint(strict) : matrix_transpose(strict)) + diagonal;
}

Tensor determinant(std::string_view name, const Tensor& x, int form) {
  expect_squares(name, x);
  return lazy::operation(
      name, {form}, {as_inexact(name, x)}, [=](GraphBuilder& b, const Values& in) {
        return b.add(Op::determinant, in, op::Matrix{.form = static_cast<op::Form>(form)});
      });
}

}  // namespace

Tensor identity_like(const Tensor& squares) {
  return lazy::operation("identity_like", {}, {squares}, [](GraphBuilder& b, const Values& in) {
    return turnout::identity_like(b, in[0]);
  });
}

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  const auto is = [&](std::string_view kind) {
    return options.assume_a == kind || options.assume_a == kind.substr(0, 3);
  };
  return in_columns("solve", a, b, options.left, [&](Tensor matrix, const Tensor& right) {
    if (is("positive definite")) return solve_positive(matrix, right, options);
    if (is("symmetric") || is("hermitian")) {
      matrix = mirrored(matrix, options.lower, is("hermitian"));
    } else if (!is("general")) {
      fail(ErrorCode::invalid_argument,
           "solve: cannot assume '{}'; expected general, symmetric, hermitian or positive definite",
           options.assume_a);
    }
    return solve_system("solve", {.transposed = !options.left}, matrix, right);
  });
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  constexpr std::string_view name = "solve_triangular";
  require(options.trans == 'N' || options.trans == 'T' || options.trans == 'C',
          "{}: trans must be N, T or C", name);
  const System system{Op::triangular_solve, (options.trans != 'N') == options.left, !options.lower,
                      options.unit_diagonal};
  return in_columns(name, a, b, options.left, [&](const Tensor& matrix, const Tensor& right) {
    if (options.trans == 'C') return conj(solve_system(name, system, matrix, conj(right)));
    return solve_system(name, system, matrix, right);
  });
}

Tensor cho_solve(const Tensor& factor, bool lower, const Tensor& b) {
  return with_context("cho_solve", [&] {
    const Tensor half = solve_triangular(factor, b, {lower ? 'N' : 'C', lower});
    // The factor's batch may have made a batch of one vector.
    const Tensor whole = solve_triangular(factor, b.ndim() == 1 ? expand_dims(half, -1) : half,
                                          {lower ? 'C' : 'N', lower});
    return b.ndim() == 1 ? squeeze(whole, {-1}) : whole;
  });
}

Tensor inverse_for(std::string_view name, const Tensor& x, bool complains) {
  expect_squares(name, x);
  const Tensor a = as_inexact(name, x);
  return solve_system(name, {.complains = complains}, a, identity_like(a));
}

Tensor inv(const Tensor& x) { return inverse_for("inv", x, true); }

Tensor det(const Tensor& x) { return determinant("det", x, 0); }

SlogdetResult slogdet(const Tensor& x) {
  return {determinant("slogdet", x, 1), determinant("slogdet", x, 2)};
}

}  // namespace turnout::linalg
