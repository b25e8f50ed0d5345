// Each rule gives tangents, and reverse mode uses its transpose.
#include "passes/transforms/factor_derivatives.h"

#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/matrices.h"
#include "passes/transforms/derivatives.h"
#include "passes/transforms/matrix_derivatives.h"
#include "passes/transforms/own_derivatives.h"

namespace turnout {
namespace {

/// The operations take and give matrices by columns. In here they are the right way round.
class Factors {
 public:
  Factors(GraphBuilder& builder, Node node, Values results, Value tangent)
      : b_(builder),
        own_(node.as<op::Matrix>()),
        op_(node.op),
        results_(std::move(results)),
        change_(transposed(b_, tangent)),
        dtype_(b_.dtype(tangent)),
        rows_(b_.shape(tangent).back()),
        columns_(b_.shape(tangent).end()[-2]) {
    if (own_.vectors != 0) return;
    node.as<op::Matrix>().vectors = 1;  // even the values' derivatives need them
    results_ = add_node(b_.graph(), std::move(node));
  }

  Values tangents() {
    Values found = op_ == Op::lu ? lu() : op_ == Op::qr ? qr() : op_ == Op::eigh ? eigh() : svd();
    if (own_.vectors == 0) found.resize(1);
    for (Value& x : found) x = b_.rank(x) == b_.rank(change_) ? transposed(b_, x) : x;
    return found;
  }

 private:
  Value matrix(int result) { return transposed(b_, results_[result]); }
  Value plus(Value x, Value y) { return b_.apply(Op::add, {x, y}); }
  Value minus(Value x, Value y) { return b_.apply(Op::subtract, {x, y}); }
  Value times(Value x, Value y) { return b_.apply(Op::multiply, {x, b_.cast(y, dtype_)}); }
  Value inner(Value x, Value y) { return b_.matmul(adjoint(b_, x), y); }
  Value real_part(Value x) { return is_complex(dtype_) ? b_.add(Op::real, {x}) : x; }
  Value hermitian(Value x) { return plus(x, adjoint(b_, x)); }

  Value by_diagonal(Value like, Value on, Value off) {
    return b_.apply(Op::select, {column_is(b_, Op::equal, like), on, off});
  }
  Value imaginary_diagonal(Value x) {
    return by_diagonal(x, minus(x, b_.cast(real_part(x), dtype_)), b_.scalar(dtype_, 0));
  }

  /// A vector as the single row of a matrix.
  Value as_row(Value x) {
    Shape shape = b_.shape(x);
    shape.insert(shape.end() - 1, 1);
    return b_.reshape(x, shape);
  }

  /// One over each of `gaps` off the diagonal, which is infinite where a value repeats.
  Value inverse_gaps(Value gaps) {
    const Value one = b_.scalar(b_.dtype(gaps), 1);
    return by_diagonal(gaps, b_.scalar(b_.dtype(gaps), 0),
                       b_.apply(Op::divide, {one, by_diagonal(gaps, one, gaps)}));
  }

  /// `x` cut to `length`, or filled with zeros, on the `axis` -1 or -2.
  Value fitted(Value x, int64_t axis, const Size& length) {
    Shape after(b_.rank(x), 0);
    after.end()[axis] = max(length - b_.shape(x).end()[axis], 0);
    if (after.end()[axis] != 0)
      x = b_.pad(x, Shape(after.size(), 0), after, identity_of(Op::add, dtype_));
    return b_.slice(x, axis, 0, length);
  }

  /// `x` times the inverse of the upper triangle of `r`.
  Value over_upper(Value x, Value r) {
    return transposed(b_, b_.add(Op::triangular_solve, {r, transposed(b_, x)},
                                 op::Matrix{.upper = true, .transposed = true}));
  }

  /// The tangent of `all`, given that of its first columns. The others are any orthonormal basis of
  /// what is left, so they turn no more than they must.
  Value completed(Value all, Value first, Value change) {
    const Size count = b_.shape(first).back();
    if (own_.vectors != 2 || count == rows_) return change;
    const Value rest = b_.slice(all, -1, count, rows_ - count);
    const Value turned = b_.add(Op::negative, {b_.matmul(first, inner(change, rest))});
    return b_.reshape(b_.concat({change, turned}, -1), b_.shape(all));
  }

  // With both factors made square, L^-1 P dA U^-1 is L^-1 dL below its diagonal and dU U^-1 above.
  Values lu() {
    const Value lower = fitted(triangle_of(b_, matrix(0), false, true), -1, rows_);
    Value upper = fitted(triangle_of(b_, matrix(0), true), -2, columns_);
    const Value is_added = b_.apply(Op::less_equal, {b_.sizes({rows_}, {}), b_.iota(columns_)});
    upper = plus(upper, times(identity_like(b_, upper), is_added));
    const Value both =
        over_upper(b_.add(Op::triangular_solve, {lower, take_rows(b_, change_, results_[1])},
                          op::Matrix{.unit = true}),
                   upper);
    const Value below = triangle_of(b_, both, false, true);
    return {
        plus(plus(below, b_.matmul(lower, below)), b_.matmul(triangle_of(b_, both, true), upper))};
  }

  // Q^H dQ is skew, and dR R^-1 is upper triangular with a real diagonal. Their sum is known.
  Values qr() {
    const Size least = min(rows_, columns_);
    const Value q = b_.slice(matrix(1), -1, 0, least);
    const Value r = triangle_of(b_, b_.slice(matrix(0), -2, 0, least), true);
    const Value change = own_.pivoted
                             ? transposed(b_, take_rows(b_, transposed(b_, change_), results_[2]))
                             : change_;
    const Value scaled = over_upper(b_.slice(change, -1, 0, least), b_.slice(r, -1, 0, least));
    const Value sum = inner(q, scaled);
    const Value below = triangle_of(b_, sum, false, true);
    const Value skew = plus(minus(below, adjoint(b_, below)), imaginary_diagonal(sum));
    return {fitted(minus(inner(q, change), b_.matmul(skew, r)), -2, rows_),
            completed(matrix(1), q, plus(scaled, b_.matmul(q, minus(skew, sum))))};
  }

  Values eigh() {
    const Value vectors = matrix(1);
    const Value change = by_diagonal(change_, b_.cast(real_part(change_), dtype_),
                                     hermitian(triangle_of(b_, change_, own_.upper, true)));
    const Value turned = inner(vectors, b_.matmul(change, vectors));
    const Value values = as_row(results_[0]);
    return {real_part(diagonal_of(b_, turned)),
            b_.matmul(vectors, times(turned, inverse_gaps(minus(values, transposed(b_, values)))))};
  }

  Values svd() {
    const Value u = b_.slice(matrix(1), -1, 0, columns_);
    const Value v = adjoint(b_, matrix(2));
    const Value moved = b_.matmul(change_, v);
    const Value turned = inner(u, moved);
    const Value across = as_row(results_[0]);
    const Value down = transposed(b_, across);
    // The difference of the squares comes in two factors, so that it stays in range.
    const auto rotation = [&](Value values) {
      return times(times(hermitian(times(turned, values)), inverse_gaps(plus(across, down))),
                   inverse_gaps(minus(across, down)));
    };
    const auto over_values = [&](Value x) {
      return b_.apply(Op::divide, {x, b_.cast(across, dtype_)});
    };
    Value within = rotation(across);
    if (is_complex(dtype_)) within = plus(within, over_values(imaginary_diagonal(turned)));
    Value of_u = b_.matmul(u, within);
    if (rows_ != columns_) of_u = plus(of_u, over_values(minus(moved, b_.matmul(u, turned))));
    return {real_part(diagonal_of(b_, turned)), completed(matrix(1), u, of_u),
            adjoint(b_, b_.matmul(v, rotation(down)))};
  }

  GraphBuilder& b_;
  op::Matrix own_;
  Op op_;
  Values results_;
  Value change_;
  DType dtype_;
  Size rows_, columns_;
};

}  // namespace

Values push_through_factors(GraphBuilder& b, const Node& node, const Values& results,
                            Value tangent) {
  Values found = Factors(b, node, results, tangent).tangents();
  for (std::size_t i = 0; i < found.size(); ++i)
    found[i] = conform(b, found[i], node.types[i], "a tangent");
  return found;
}

Value pull_through_factors(GraphBuilder& b, const Node& node, const Values& results,
                           const Changes& cotangents) {
  const Values fixed = joined({node.inputs, results});
  const Subgraph rule = make_subgraph(types_of(b.graph(), joined({fixed, node.inputs})),
                                      [&](GraphBuilder& inner, const Values& in) {
                                        inner.set_name(node.name);
                                        Node own = node;
                                        own.inputs = {in[0]};
                                        return push_through_factors(
                                            inner, own, {in.begin() + 1, in.end() - 1}, in.back());
                                      });
  return apply_transpose(b, *rule, fixed, cotangents)[0];
}

}  // namespace turnout
