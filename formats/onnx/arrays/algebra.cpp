// Linear algebra beyond the matrix product.
#include <map>

#include "formats/onnx/operators.h"
#include "ir/control.h"
#include "lazy/building.h"
#include "turnout/operations.h"
#include "turnout/transforms.h"

namespace turnout::onnx {
namespace {

/// Whether there are two operands, and neither has a letter that is summed within it alone.
bool is_one_product(std::string_view equation) {
  const std::size_t comma = equation.find(',');
  const std::size_t arrow = equation.find("->");
  if (std::ranges::count(equation, ',') != 1 || comma > arrow) return false;
  return std::ranges::all_of(equation, [&](char label) {
    const std::size_t first = equation.find(label);
    const std::size_t last = equation.rfind(label);
    const bool is_kept = arrow == std::string_view::npos ? first == last : last > arrow;
    return std::isalpha(static_cast<unsigned char>(label)) == 0 || is_kept ||
           (first < comma && last > comma);
  });
}

Tensor einstein_sum(Call& call) {
  expect(call.has("equation"), "attribute 'equation' is missing");
  const std::string_view equation = call.text("equation", "");
  Tensors inputs = call.tensors();
  const DType dtype = inputs[0].dtype();
  // One product keeps its half operands, which matrix units take. Anything more has steps between.
  for (Tensor& input : inputs) input = is_one_product(equation) ? input : widen(input);
  return astype(einsum(equation, inputs), dtype);
}

/// One step of Gaussian elimination with partial pivoting, on matrices [batch, n, n]. Gives the
/// next matrices, and the product of the pivots with the sign of the exchanges.
Tensors eliminate_column(const Tensor& matrices, const Tensor& product, const Tensor& step) {
  const Size& order = matrices.extent(1);
  const Tensor batch = count_to(matrices.extent(0), 1);
  const Tensor row = count_to(order);
  const Tensor magnitude = where(row >= step, abs(take(matrices, step, 2)), -1);
  // Written so that every row wins against a NaN, which then reaches the product.
  const Tensor wins = !(magnitude < append_axes(reduce(Op::maximum, magnitude, {1})));
  const Tensor chosen =
      append_axes(reduce(Op::minimum, where(wins & (row >= step), row, order), {1}));
  const Tensor source = where(equal(row, step), chosen, where(equal(row, chosen), step, row));
  const Tensor exchanged = gather_at(matrices, {batch, source});
  const Tensor pivot_row = gather_at(matrices, {batch, chosen});
  const Tensor pivot = take(pivot_row, step, 2);
  const Tensor factors = where(equal(pivot, 0), 0, take(exchanged, step, 2) / pivot);
  return {where(append_axes(row > step), exchanged - (append_axes(factors) * pivot_row), exchanged),
          product * where(equal(chosen, step), pivot, -pivot)};
}

/// `linalg::det` needs LAPACK or cuSOLVER, and a model must also compile for a GPU alone.
Tensor determinant(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 2);
  expect(is_float(x.dtype()), "expected floats, found {}", x.dtype());
  const Integer& order = x.extent(-1);
  call.require(x.extent(-2) - order, "the matrices are {} by {}, not square",
               {x.extent(-2), order});
  const Integers batch(x.shape().begin(), x.shape().end() - 2);
  const Tensor matrices = reshape(widen(x), {batch.product(), order, order});
  const auto step = [](const Tensors& carry, const Tensors& column) -> Scanned {
    return {eliminate_column(carry[0], carry[1], column[0])};
  };
  const Tensor product =
      scan(step, {matrices, ones({batch.product(), 1}, matrices.dtype())}, {count_to(order)})
          .carry[1];
  return astype(reshape(product, batch), x.dtype());
}

const Family family{{"Det", determinant}, {"Einsum", einstein_sum}};

}  // namespace

}  // namespace turnout::onnx
