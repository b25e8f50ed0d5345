// Graphs around the operations of ir/matrices.h.
#pragma once

#include "ir/builder.h"

namespace turnout {

inline Value transposed(GraphBuilder& b, Value x) { return b.move_axis(x, -1, -2); }

/// Booleans that compare each element's column with its row plus `offset`, as in `less_equal` for
/// a lower triangle.
Value column_is(GraphBuilder& b, Op comparison, Value matrices, int64_t offset = 0);
/// Zero outside the triangle, and if it is `strict` on the diagonal too.
Value triangle_of(GraphBuilder& b, Value matrices, bool upper, bool strict = false);
Value diagonal_of(GraphBuilder& b, Value squares);
Value identity_like(GraphBuilder& b, Value squares);
/// Each matrix with its rows in the order that its own row of `rows` gives.
Value take_rows(GraphBuilder& b, Value matrices, Value rows);

/// Where each row of `flags` is first true, counted from 1, or else 0.
Value first_flagged(GraphBuilder& b, Value flags);
/// `x`, in a run that fails with `complaint` unless every `status` is 0. The status takes the place
/// of its `{}`. The axes of `status` are the first of `x`.
Value unless_failed(GraphBuilder& b, Value x, Value status, std::string complaint);

/// A `solve` or `triangular_solve` whose batches broadcast. Right sides that share a matrix become
/// its columns, so that it is factored once.
Value add_solve(GraphBuilder& b, Op op, Value a, Value right, const op::Matrix& attributes);

/// A solve of either kind, or a Cholesky, LU or QR factorization, of many small real matrices, in
/// primitives. Any other node gives nothing.
std::optional<Values> factor_small_matrices(GraphBuilder& b, const Node& node);

/// Both go through `lu`, which equal matrices then share.
Value spell_solve(GraphBuilder& b, const Node& node);
Value spell_determinant(GraphBuilder& b, const Node& node);

}  // namespace turnout
