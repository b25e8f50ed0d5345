// The operations of linear algebra. Each works on the last two axes, and the others are a batch.
//
// `lu`, `qr`, `eigh`, `eig` and `svd` take and give every matrix by columns, that is transposed, as
// the libraries do. The transposes around them then fuse with their neighbours. For a matrix of m
// by n, with k the lesser, and a status of i32 that is 0 on success:
//
//   cholesky          L in the lower triangle, with anything above; the order of a failing minor
//   lu                L and U together; the m rows of A in their order in LU; the inverse of that
//                     order; the number of exchanges
//   qr                R in the upper triangle; Q; if `pivoted` the order of the n columns
//   eigh              ascending values; vectors; status. It reads the lower or `upper` triangle
//   eig               complex values; right vectors; left vectors; status
//   svd               descending values; U; V^H; status. It needs m >= n
//   triangular_solve  X in A X = B, for the lower or `upper` triangle, `unit` or not, `transposed`
//   solve             the same for any square A. With a `complaint`, a zero pivot is an error
//   determinant       by its `form`: the "value", its "sign", or the "log" of its magnitude
//
// `vectors` is 0 for none, which leaves those results empty; 1 for k columns, or the right vectors;
// 2 for m columns, or both sides.
#pragma once

#include "ir/graph.h"

namespace turnout {

inline bool is_matrix_operation(Op op) {
  return op == Op::solve || op == Op::determinant ||
         (op >= Op::cholesky && op <= Op::triangular_solve);
}

/// Throws if the operands do not suit it. `needs` gains what only a run can check.
std::vector<TensorType> infer_matrices(const Node& node, const std::vector<TensorType>& operands,
                                       std::vector<Requirement>& needs);

/// Its meaning, on f64 or complex128. Throws for `qr`, `eigh`, `eig` and `svd`, whose vectors are
/// not unique.
std::vector<Array> evaluate_matrices(const Node& node, const std::vector<Array>& operands);

}  // namespace turnout
