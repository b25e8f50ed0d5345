// The names and defaults of the array API's linalg extension, then of NumPy and SciPy. Matrices are
// the last two axes. Integers and half types are factored in f32. A singular, indefinite or
// non-finite matrix is an error when the result is computed; docs/reference/scientific.md says for
// which function.
#pragma once

#include "turnout/operations.h"

namespace turnout::linalg {

/// It reads only the triangle that it returns.
Tensor cholesky(const Tensor& x, bool upper = false);

struct CholeskyResult {
  Tensor factor;  // NaN where it failed
  Tensor info;    // 0, or the order of the first leading minor that is not positive
};
CholeskyResult cholesky_ex(const Tensor& x, bool upper = false);

/// x = p @ l @ u. With `p_indices`, `p` is a vector, and x = (l @ u)[p].
struct LuResult {
  Tensor p, l, u;
};
LuResult lu(const Tensor& x, bool p_indices = false);

struct QrResult {
  std::optional<Tensor> q;  // but for the mode "r"
  Tensor r;
  std::optional<Tensor> p;  // with `pivoting`, x[:, p] = q @ r
};
/// `mode` is "reduced" (or "economic"), "complete" (or "full"), or "r".
QrResult qr(const Tensor& x, std::string_view mode = "reduced", bool pivoting = false);

struct EigenResult {
  Tensor eigenvalues;
  Tensor eigenvectors;  // the columns
  std::optional<Tensor> left_eigenvectors;
};
/// The results are complex, whatever their values.
EigenResult eig(const Tensor& x, bool left = false);
Tensor eigvals(const Tensor& x);
/// It reads only one triangle. The values ascend.
EigenResult eigh(const Tensor& x, bool upper = false);
Tensor eigvalsh(const Tensor& x, bool upper = false);

struct SvdResult {
  Tensor u, s, vh;
};
SvdResult svd(const Tensor& x, bool full_matrices = true);
Tensor svdvals(const Tensor& x);

struct SolveOptions {
  /// "general", "symmetric", "hermitian" or "positive definite", or their first three letters. All
  /// but the first read one triangle.
  std::string assume_a = "general";
  bool lower = false;
  bool left = true;  // false solves x @ a = b
};
/// `b` is a vector only if it has one axis.
Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

struct TriangularOptions {
  char trans = 'N';  // 'T' solves with the transpose, and 'C' with its conjugate
  bool lower = false;
  bool unit_diagonal = false;
  bool left = true;
};
Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options = {});

Tensor inv(const Tensor& x);
Tensor det(const Tensor& x);

struct SlogdetResult {
  Tensor sign, logabsdet;
};
SlogdetResult slogdet(const Tensor& x);

/// Singular values up to `rtol` times the largest count as zero. By default it is the type's
/// epsilon times the longer side.
Tensor pinv(const Tensor& x, const std::optional<Tensor>& rtol = {});
Tensor matrix_rank(const Tensor& x, const std::optional<Tensor>& rtol = {});

struct LstsqResult {
  Tensor solution;   // of those that fit best, the shortest
  Tensor residuals;  // for each column of `b`, the squared norm of what is left
  Tensor rank, singular_values;
};
LstsqResult lstsq(const Tensor& a, const Tensor& b, const std::optional<Tensor>& rtol = {});

/// A number, which may be infinite, or for a matrix "fro" or "nuc".
using Order = std::variant<double, std::string>;

Tensor vector_norm(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double ord = 2);
Tensor matrix_norm(const Tensor& x, bool keepdims = false, const Order& ord = "fro");
/// NumPy's: a vector norm over one axis, and a matrix norm over two.
Tensor norm(const Tensor& x, const std::optional<Order>& ord = {}, const Axes& axes = {},
            bool keepdims = false);
/// Infinite for a singular matrix.
Tensor cond(const Tensor& x, const Order& p = 2.0);
/// Its reciprocal, computed and not estimated.
Tensor rcond(const Tensor& x, const Order& p = 1.0);

Tensor cross(const Tensor& x, const Tensor& y, int64_t axis = -1);
Tensor diagonal(const Tensor& x, int64_t offset = 0);
Tensor trace(const Tensor& x, int64_t offset = 0, std::optional<DType> dtype = {});
Tensor matrix_power(const Tensor& x, int64_t n);
/// Of two vectors.
Tensor outer(const Tensor& x, const Tensor& y);
using turnout::matmul;
using turnout::matrix_transpose;
using turnout::tensordot;
using turnout::vecdot;

}  // namespace turnout::linalg

namespace turnout {

struct PolyfitResult {
  Tensor coefficients;   // the highest power first
  Tensor residual_norm;  // of the weighted residuals
  Tensor rank, singular_values;
  double rcond;
};
/// As NumPy's. `y` is a vector, or has a column for each fit.
PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree,
                      std::optional<double> rcond = {}, const std::optional<Tensor>& weights = {});

}  // namespace turnout
