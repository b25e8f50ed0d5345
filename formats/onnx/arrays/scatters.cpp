// Operators that write elements at given positions.
#include <array>

#include "formats/onnx/term.h"

namespace turnout::onnx {
namespace {

/// Each element becomes the mean of itself and of its updates. Integers round down.
Term scatter_mean(const Term& x, const Term& updates, const Values& indices) {
  GraphBuilder& builder = x.builder();
  expect(x.dtype() != DType::boolean, "booleans have no mean");
  const auto add_up = [&](const Term& own, const Term& others) {
    return x.like(builder.scatter(own, others, indices, 0, Op::add));
  };
  const Term one = x.like(builder.scalar(DType::i64, 1));
  const Term counts = add_up(one.broadcast_to(x.shape()), one);
  if (is_float(x.dtype())) {
    const Term sums = add_up(x.widened(), updates.widened());
    return (sums / counts.cast(sums.dtype())).cast(x.dtype());
  }
  // Dividing first keeps the sum from overflowing.
  const DType wide = x.dtype() == DType::u64 ? DType::u64 : DType::i64;
  const Term own = x.cast(wide);
  const Term others = updates.cast(wide);
  const Term divisor = counts.cast(wide);
  const Term shared = divisor.gather(indices);
  const Term rest = add_up(own % divisor, others % shared);
  const Term rounded_up = (rest % divisor < 0).cast(wide);
  return (add_up(own / divisor, others / shared) + (rest / divisor) - rounded_up).cast(x.dtype());
}

Term scatter(Call& call, const Term& x, const Values& indices) {
  const Term updates = x.like(call.input(2)).checked(x.gather(indices).shape(), "the updates");
  const std::string_view reduction =
      read_choice(call, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none") return scatter_unique(x, updates, indices);
  if (reduction == "mean") return scatter_mean(x, updates, indices);
  Op combine = reduction == "add" || reduction == "max" ? Op::maximum : Op::minimum;
  if (x.dtype() != DType::boolean && reduction == "add") combine = Op::add;
  if (x.dtype() != DType::boolean && reduction == "mul") combine = Op::multiply;
  return x.like(x.builder().scatter(x, updates, indices, 0, combine));
}

Value scatter_elements(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 1));
  const Term chosen = input_term(builder, call, 1, x.rank());
  return scatter(call, x, indices_along(chosen, call.integer("axis", 0)));
}

Value scatter_nd(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 1));
  const Term tuples = input_with_fixed_last_size(builder, call, 1);
  const Size length = tuples.extent(-1);
  expect(length.value() <= x.rank(), "indices {} do not suit data {}", to_string(tuples.shape()),
         to_string(x.shape()));
  if (length == 0) {  // each tuple stands for the whole
    Shape shape = tuples.shape();
    shape.pop_back();
    const Term whole = x.extended().move_axis(-1, 0);
    return scatter(call, whole, {builder.full({DType::i64, shape}, 0)}).at(0, 0);
  }
  Values indices;
  for (int64_t i = 0; i < length.value(); ++i) indices.push_back(tuples.at(-1, i));
  return scatter(call, x, indices);
}

constexpr auto operators = std::to_array<Operator>({
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
});

}  // namespace

std::span<const Operator> scatter_operators() { return operators; }

}  // namespace turnout::onnx
