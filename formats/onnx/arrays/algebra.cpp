// Linear algebra beyond the matrix product.
#include <array>
#include <map>

#include "formats/onnx/term.h"
#include "ir/control.h"
#include "lazy/export.h"
#include "turnout/operations.h"

namespace turnout::onnx {
namespace {

/// A letter stands for itself, and the axes of an ellipsis are ... -2, -1. Empty if the subscripts
/// do not suit the rank, which `einsum` then reports.
Extents labels_of(std::string subscripts, int64_t rank) {
  const std::size_t ellipsis = subscripts.find('.');
  std::erase(subscripts, '.');
  Extents labels(subscripts.begin(), subscripts.end());
  if (ellipsis != std::string::npos) {
    const Extents unnamed = axis_range(std::ssize(labels) - rank, 0);
    labels.insert(labels.begin() + static_cast<int64_t>(ellipsis), unnamed.begin(), unnamed.end());
  }
  return std::ssize(labels) == rank ? labels : Extents{};
}

/// Gives the axes of one label the same Size, since a trace takes two spellings for two sizes.
Values with_agreed_sizes(GraphBuilder& builder, std::string equation, Values operands) {
  std::erase(equation, ' ');
  equation = equation.substr(0, equation.find("->"));
  std::vector<Extents> labels;
  std::map<int64_t, Size> agreed;
  for (const Value operand : operands) {
    const std::string own = equation.substr(0, equation.find(','));
    equation.erase(0, own.size() + 1);
    const Shape shape = builder.shape(operand);
    labels.push_back(labels_of(own, std::ssize(shape)));
    for (std::size_t axis = 0; axis < labels.back().size(); ++axis) {
      Size& size = agreed.try_emplace(labels.back()[axis], 1).first->second;
      size = broadcast(size, shape[axis]);
    }
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Shape shape = builder.shape(operands[i]);
    for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
      if (shape[axis] != 1) shape[axis] = agreed.at(labels[i][axis]);
    }
    operands[i] = builder.broadcast_to(operands[i], shape);
  }
  return operands;
}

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

Value einstein_sum(GraphBuilder& builder, Call& call) {
  expect(call.has("equation"), "attribute 'equation' is missing");
  const std::string equation(call.text("equation", ""));
  Values inputs = call.all_inputs();
  const DType dtype = builder.dtype(inputs[0]);
  // One product keeps its half operands, which matrix units take. Anything more has steps between.
  const bool widens = is_half(dtype) && !is_one_product(equation);
  for (Value& input : inputs) input = widens ? widen(builder, input) : input;
  const Value result = lazy::add_function(
      builder, [&](const Tensors& operands) -> Tensors { return {einsum(equation, operands)}; },
      with_agreed_sizes(builder, equation, inputs))[0];
  return widens ? builder.cast(result, dtype) : result;
}

/// One step of Gaussian elimination with partial pivoting, on matrices [batch, n, n]. Gives the
/// next matrices, and the product of the pivots with the sign of the exchanges.
Values eliminate_column(const Term& matrices, const Term& product, const Term& step) {
  GraphBuilder& builder = matrices.builder();
  const Size order = matrices.extent(1);
  const Term batch = Term::iota(builder, matrices.extent(0), 1);
  const Term row = Term::iota(builder, order);
  const Term magnitude = choose(row >= step, matrices.gather({step}, 2).map(Op::abs), -1);
  // Written so that every row wins against a NaN, which then reaches the product.
  const Term wins = !(magnitude < magnitude.reduce_away(Op::maximum, {1}).extended());
  const Term chosen =
      choose(wins & (row >= step), row, order).reduce_away(Op::minimum, {1}).extended();
  const Term source = choose(row.equals(step), chosen, choose(row.equals(chosen), step, row));
  const Term exchanged = matrices.gather({batch, source});
  const Term pivot_row = matrices.gather({batch, chosen});
  const Term pivot = pivot_row.gather({step}, 2);
  const Term factors = choose(pivot.equals(0), 0, exchanged.gather({step}, 2) / pivot);
  return {choose((row > step).extended(), exchanged - (factors.extended() * pivot_row), exchanged),
          product * choose(chosen.equals(step), pivot, -pivot)};
}

Value determinant(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 2));
  expect(is_float(x.dtype()), "expected floats, found {}", x.dtype());
  const Size order = x.extent(-1);
  call.require(x.extent(-2) - order, "the matrices are {} by {}, not square",
               {x.extent(-2), order});
  Shape batch = x.shape();
  batch.resize(batch.size() - 2);
  const Term matrices = x.widened().reshape({element_count(batch), order, order});
  const Value ones = builder.full({matrices.dtype(), {element_count(batch), 1}}, 1);
  const ForLoop loop{order, {matrices, ones}, {builder.iota(order)}, {}};
  const Values results = add_for(builder, loop, [&](GraphBuilder& b, const Values& in) {
    b.set_name(builder.name());
    return eliminate_column({b, in[0]}, {b, in[1]}, {b, in[2]});
  });
  return x.like(results[1]).reshape(batch).cast(x.dtype());
}

constexpr auto operators = std::to_array<Operator>({
    {"Det", determinant},
    {"Einsum", einstein_sum},
});

}  // namespace

std::span<const Operator> algebra_operators() { return operators; }

}  // namespace turnout::onnx
