// The names and defaults of the array API's linalg extension, then of NumPy and SciPy. Matrices are
// the last two axes. Integers and half types are factored in f32. A singular, indefinite or
// non-finite matrix is an error when the result is computed; docs/reference/scientific.md says for
// which function.
#pragma once

#include "turnout/operations.h"

namespace turnout::linalg {

/// The lower or `upper` Cholesky factor of a positive definite matrix. It reads only the triangle
/// that it returns.
Tensor cholesky(const Tensor& x, bool upper = false);

struct CholeskyResult {
  Tensor factor;  // NaN where it failed
  Tensor info;    // 0, or the order of the first leading minor that is not positive
};
/// As `cholesky`, but a failure gives NaN, and the order of the failing minor as `info`.
CholeskyResult cholesky_ex(const Tensor& x, bool upper = false);

/// x = p @ l @ u. With `p_indices`, `p` is a vector, and x = (l @ u)[p].
struct LuResult {
  Tensor p, l, u;
};
/// A permutation and two triangles with `x = p @ l @ u`.
LuResult lu(const Tensor& x, bool p_indices = false);

struct QrResult {
  std::optional<Tensor> q;  // but for the mode "r"
  Tensor r;
  std::optional<Tensor> p;  // with `pivoting`, x[:, p] = q @ r
};
/// Orthonormal columns and an upper triangle with `x = q @ r`. `mode` is "reduced" (or "economic"),
/// "complete" (or "full"), or "r".
QrResult qr(const Tensor& x, std::string_view mode = "reduced", bool pivoting = false);

struct EigenResult {
  Tensor eigenvalues;
  Tensor eigenvectors;  // the columns
  std::optional<Tensor> left_eigenvectors;
};
/// The eigenvalues and eigenvectors of a square matrix. They are complex, whatever their values.
EigenResult eig(const Tensor& x, bool left = false);
/// The eigenvalues of a square matrix, as complex numbers.
Tensor eigvals(const Tensor& x);
/// The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns. It reads only
/// one triangle.
EigenResult eigh(const Tensor& x, bool upper = false);
/// The eigenvalues that `eigh` gives.
Tensor eigvalsh(const Tensor& x, bool upper = false);

struct SvdResult {
  Tensor u, s, vh;
};
/// The singular value decomposition `x = u @ diag(s) @ vh`. The values descend.
SvdResult svd(const Tensor& x, bool full_matrices = true);
/// The singular values, in descending order.
Tensor svdvals(const Tensor& x);

struct SolveOptions {
  /// "general", "symmetric", "hermitian" or "positive definite", or their first three letters. All
  /// but the first read one triangle.
  std::string assume_a = "general";
  bool lower = false;
  bool left = true;  // false solves x @ a = b
};
/// The solution of `a @ x = b`. `b` is a vector only if it has one axis.
Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

struct TriangularOptions {
  char trans = 'N';  // 'T' solves with the transpose, and 'C' with its conjugate
  bool lower = false;
  bool unit_diagonal = false;
  bool left = true;
};
/// As `solve`, for the upper or `lower` triangle of `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options = {});

/// Solves `a @ x = b`, given the upper or `lower` Cholesky factor of `a`.
Tensor cho_solve(const Tensor& factor, bool lower, const Tensor& b);

/// The matrix exponential. It is NaN where the norm of the matrix is above 10^10.
Tensor expm(const Tensor& x);

/// The inverse of a square matrix.
Tensor inv(const Tensor& x);
/// The determinant.
Tensor det(const Tensor& x);

struct SlogdetResult {
  Tensor sign, logabsdet;
};
/// The sign of the determinant, and the logarithm of its magnitude.
SlogdetResult slogdet(const Tensor& x);

/// The pseudoinverse. Singular values up to `rtol` times the largest count as zero. By default that
/// is the type's epsilon times the longer side.
Tensor pinv(const Tensor& x, const std::optional<Tensor>& rtol = {});
/// How many singular values count, as in `pinv`.
Tensor matrix_rank(const Tensor& x, const std::optional<Tensor>& rtol = {});

struct LstsqResult {
  Tensor solution;   // of those that fit best, the shortest
  Tensor residuals;  // for each column of `b`, the squared norm of what is left
  Tensor rank, singular_values;
};
/// The shortest `x` that minimizes the norm of `a @ x - b`. Also gives the squared norms of what is
/// left, the rank and the singular values.
LstsqResult lstsq(const Tensor& a, const Tensor& b, const std::optional<Tensor>& rtol = {});

/// A number, which may be infinite, or for a matrix "fro" or "nuc".
using Order = std::variant<double, std::string>;

/// The norm of order `ord` over some axes, or all.
Tensor vector_norm(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double ord = 2);
/// A norm of the last two axes. `ord` is "fro", "nuc", or 1, 2 or infinity of either sign.
Tensor matrix_norm(const Tensor& x, bool keepdims = false, const Order& ord = "fro");
/// A vector norm over one axis, and a matrix norm over two.
Tensor norm(const Tensor& x, const std::optional<Order>& ord = {}, const Axes& axes = {},
            bool keepdims = false);
/// The condition number in the norm `p`. It is infinite for a singular matrix.
Tensor cond(const Tensor& x, const Order& p = 2.0);
/// The reciprocal of `cond`, computed and not estimated.
Tensor rcond(const Tensor& x, const Order& p = 1.0);

/// The cross product of vectors of three elements along `axis`.
Tensor cross(const Tensor& x, const Tensor& y, int64_t axis = -1);
/// A diagonal of the last two axes.
Tensor diagonal(const Tensor& x, int64_t offset = 0);
/// The sum of a diagonal of the last two axes.
Tensor trace(const Tensor& x, int64_t offset = 0, std::optional<DType> dtype = {});
/// A square matrix to the integer power `n`, which may be negative.
Tensor matrix_power(const Tensor& x, int64_t n);
/// The outer product of two vectors.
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
/// The polynomial that fits `y` at `x` by least squares, the highest power first. `y` is a vector,
/// or has a column for each fit.
PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree,
                      std::optional<double> rcond = {}, const std::optional<Tensor>& weights = {});

struct PolyfitDetails {
  Tensor coefficients;
  Tensor r;  // the triangular factor in the QR of the weighted matrix of powers
  Integer degrees_of_freedom;
  Tensor residual_norm;
  Tensor center, scale;  // for `polyval`
};

/// As `polyfit`, with what error estimates need: the covariance of the coefficients is
/// `inv(r.mT @ r) * residual_norm^2 / degrees_of_freedom`. If `centered`, the fit is in
/// `(x - center) / scale`, for the mean of `x` and its sample standard deviation.
PolyfitDetails polyfit_ex(const Tensor& x, const Tensor& y, int64_t degree,
                          std::optional<double> rcond = {},
                          const std::optional<Tensor>& weights = {}, bool centered = false);

}  // namespace turnout
