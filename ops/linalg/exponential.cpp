// The matrix exponential by scaling and squaring, with the degrees and bounds of Higham, "The
// scaling and squaring method for the matrix exponential revisited".
#include <cmath>

#include "ops/linalg/operands.h"
#include "ops/reductions/reductions.h"
#include "turnout/transforms.h"

namespace turnout::linalg {
namespace {

/// The Pade approximant of an odd `degree`.
Tensor approximant(const Tensor& a, int degree) {
  const Tensor squared = matmul(a, a);
  Tensor power = identity_like(a);
  Tensors parts = {power, power * 0.5};  // the even terms, and the odd ones over `a`
  double coefficient = 0.5;
  for (int k = 2; k <= degree; ++k) {
    if (k % 2 == 0) power = k == 2 ? squared : matmul(power, squared);
    coefficient *= static_cast<double>(degree - k + 1) / (k * ((2 * degree) - k + 1));
    parts[k % 2] = parts[k % 2] + power * coefficient;
  }
  const Tensor odd = matmul(a, parts[1]);
  return solve(parts[0] - odd, parts[0] + odd);
}

}  // namespace

Tensor expm(const Tensor& x) {
  constexpr int most_squarings = 32;
  expect_squares("expm", x);
  const Tensor a = as_inexact("expm", x);
  const bool is_wide = part_type(a.dtype()) == DType::f64;
  const Tensor norm = reduce(Op::maximum, sum(abs(frozen(a)), Extents{-2}, true), {-1}, true);
  const Tensor fits = norm <= 1e10;
  const Tensor squarings = ceil(log2(maximum(where(fits, norm, 0) / (is_wide ? 5.37 : 3.92), 1)));
  const Tensors last = while_loop(
      [](const Tensors& state) { return Tensors{any(state[1] > 0)}; },
      [](const Tensors& state) {
        return Tensors{where(state[1] > 0, matmul(state[0], state[0]), state[0]), state[1] - 1};
      },
      {approximant(where(fits, a, 0) * exp2(-squarings), is_wide ? 13 : 7),
       astype(squarings, DType::i32)},
      most_squarings);
  return where(fits, last[0], NAN);
}

}  // namespace turnout::linalg
