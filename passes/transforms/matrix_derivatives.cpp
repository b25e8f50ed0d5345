#include "passes/transforms/matrix_derivatives.h"

#include "base/error.h"
#include "base/required.h"
#include "passes/matrices.h"
#include "passes/transforms/derivatives.h"

namespace turnout {
namespace {

using enum Op;

/// From A X = B follows A dX = dB - dA X.
Value through_solve(GraphBuilder& b, const Node& node, Value x, std::size_t i, Value change,
                    bool forward) {
  const Value a = node.inputs[0];
  op::Matrix attributes = node.as<op::Matrix>();
  const bool is_transposed = attributes.transposed;
  const auto turned = [&](Value matrix) { return is_transposed ? transposed(b, matrix) : matrix; };
  const auto part_read = [&](Value matrix) {
    if (node.op == solve) return matrix;
    return triangle_of(b, matrix, attributes.upper, attributes.unit);
  };
  if (forward) {
    if (i == 0) change = b.add(negative, {b.matmul(turned(part_read(change)), x)});
    return b.add(node.op, {a, change}, attributes);
  }
  attributes.transposed = !is_transposed;
  const Value by_right = b.add(node.op, {a, change}, attributes);
  if (i == 1) return by_right;
  return part_read(turned(b.add(negative, {b.matmul(by_right, transposed(b, x))})));
}

/// dL = L half(L^-1 dA L^-H), where dA is the Hermitian matrix that has the change's lower
/// triangle.
Value through_cholesky(GraphBuilder& b, Value y, Value change, bool forward) {
  const Value factor = triangle_of(b, y, false);
  const auto half = [&](Value x) {
    return b.apply(select,
                   {column_is(b, equal, x), b.apply(multiply, x, 0.5), triangle_of(b, x, false)});
  };
  const auto hermitian = [&](Value x) { return b.apply(add, {x, adjoint(b, x)}); };
  const auto on_both_sides = [&](Value x, const op::Matrix& attributes) {
    const Value once = b.add(triangular_solve, {factor, x}, attributes);
    return b.add(triangular_solve, {factor, adjoint(b, once)}, attributes);
  };
  if (forward) return b.matmul(factor, half(on_both_sides(hermitian(half(change)), {})));
  const Value inner = half(b.matmul(transposed(b, factor), triangle_of(b, change, false)));
  return half(on_both_sides(hermitian(inner), {.transposed = true}));
}

/// The complex logarithm of the determinant changes by the trace of A^-1 dA.
std::optional<Value> through_determinant(GraphBuilder& b, const Node& node, Value y, Value change,
                                         bool forward) {
  const Value a = node.inputs[0];
  const DType dtype = b.dtype(a);
  const op::Form form = required(node.as<op::Matrix>().form);
  if (form == op::Form::sign && !is_complex(dtype)) return std::nullopt;
  const Value partials =
      b.add(solve, {a, identity_like(b, a)},
            op::Matrix{.transposed = true,
                       .complaint =
                           "the derivative of a determinant needs the inverse, but the matrix is "
                           "singular: pivot {} is zero"});
  const auto imaginary_part = [&](Value z) {
    return b.apply(complex, {b.scalar(part_type(dtype), 0), b.add(imag, {z})});
  };
  if (forward) {
    const Value trace =
        b.squeeze(b.reduce(add, b.apply(multiply, {partials, change}), {-2, -1}), {-2, -1});
    if (form == op::Form::log) return is_complex(dtype) ? b.add(real, {trace}) : trace;
    return b.apply(multiply, {y, form == op::Form::sign ? imaginary_part(trace) : trace});
  }
  Value weight = form == op::Form::log ? b.cast(change, dtype) : b.apply(multiply, {y, change});
  if (form == op::Form::sign) weight = imaginary_part(weight);
  Shape shape = b.shape(weight);
  shape.resize(b.rank(a), 1);
  return b.apply(multiply, {b.reshape(weight, shape), partials});
}

}  // namespace

Value adjoint(GraphBuilder& b, Value matrices) { return conjugate(b, transposed(b, matrices)); }

std::optional<Value> through_matrices(GraphBuilder& b, const Node& node, Value y, std::size_t i,
                                      Value change, bool forward) {
  switch (node.op) {
    case solve:
    case triangular_solve: return through_solve(b, node, y, i, change, forward);
    case cholesky: return through_cholesky(b, y, change, forward);
    case determinant: return through_determinant(b, node, y, change, forward);
    default: fail(ErrorCode::unsupported, "{} has no derivative", info(node.op).name);
  }
}

}  // namespace turnout
