#include <turnout/turnout.h>

#include "ir/text.h"
#include "passes/matrices.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

Tensor hilbert(int64_t side) {
  const Tensor steps = arange(0, side, 1, DType::f64);
  return reciprocal(expand_dims(steps, 1) + steps + 1);
}

TEST(LinearAlgebra, KnowsTheHilbertMatrix) {
  expect_close(linalg::inv(hilbert(2)).array(),
               Array::of_reals(DType::f64, {2, 2}, {4, -6, -6, 12}));
  EXPECT_NEAR(linalg::det(hilbert(3)).array().real(0), 1.0 / 2160, 1e-17);
  const Tensor lower = linalg::cholesky(hilbert(4));
  expect_close(matmul(lower, matrix_transpose(lower)).array(), hilbert(4).array());
}

class MatrixGraphs : public DeviceTest {
 protected:
  void SetUp() override { open(all_configurations().front()); }
};

TEST_F(MatrixGraphs, MatchTheReferenceAtAnySizeAfterPrintingAndParsing) {
  Graph graph;
  GraphBuilder b(graph);
  const Size n(Symbol{"n"});
  const Value x = b.input("x", {DType::f64, {2, n, n}});
  const Value right = b.input("right", {DType::f64, {2, n, 3}});
  const Value a = b.apply(Op::add, {x, b.apply(Op::multiply, identity_like(b, x), 20)});
  graph.add_output("solution", b.add(Op::solve, {a, right}, op::Matrix{.complaint = "{}"}));
  graph.add_output("turned", b.add(Op::solve, {a, right}, op::Matrix{.transposed = true}));
  graph.add_output("back", b.add(Op::triangular_solve, {a, right}, op::Matrix{.upper = true}));
  graph.add_output("factor", triangle_of(b, b.add(Op::cholesky, {a}), false));
  for (const op::Form form : {op::Form::value, op::Form::sign, op::Form::log})
    graph.add_output(std::to_string(static_cast<int>(form)),
                     b.add(Op::determinant, {x}, op::Matrix{.form = form}));
  check(parse_graph(print_graph(graph)), {{{"n", 1}}, {{"n", 9}}, {{"n", 0}}});
}

}  // namespace
}  // namespace turnout::test
