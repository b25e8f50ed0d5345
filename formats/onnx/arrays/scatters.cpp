// Operators that write elements at given positions.
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

/// Each element becomes the mean of itself and of its updates. Integers round down.
Tensor scatter_mean(const Tensor& x, const Tensor& updates, const Tensors& indices) {
  expect(x.dtype() != DType::boolean, "booleans have no mean");
  const auto add_up = [&](const Tensor& own, const Tensor& others) {
    return scatter_at(own, others, indices, 0, Op::add);
  };
  const Tensor one = astype(1, DType::i64);
  const Tensor counts = add_up(broadcast_to(one, x.shape()), one);
  if (is_float(x.dtype())) {
    const Tensor sums = add_up(widen(x), widen(updates));
    return astype(sums / astype(counts, sums.dtype()), x.dtype());
  }
  // Dividing first keeps the sum from overflowing.
  const DType wide = x.dtype() == DType::u64 ? DType::u64 : DType::i64;
  const Tensor own = astype(x, wide);
  const Tensor others = astype(updates, wide);
  const Tensor divisor = astype(counts, wide);
  const Tensor shared = gather_at(divisor, indices);
  const Tensor rest = add_up(fmod(own, divisor), fmod(others, shared));
  const Tensor rounded_up = astype(fmod(rest, divisor) < 0, wide);
  return astype(add_up(quotient(own, divisor), quotient(others, shared)) + quotient(rest, divisor) -
                    rounded_up,
                x.dtype());
}

Tensor scatter(Call& call, const Tensor& x, const Tensors& indices) {
  const Tensor updates = with_shape(call.tensor(2), gather_at(x, indices).shape(), "the updates");
  const std::string_view reduction =
      call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none") return scatter_unique(x, updates, indices);
  if (reduction == "mean") return scatter_mean(x, updates, indices);
  Op combine = reduction == "add" || reduction == "max" ? Op::maximum : Op::minimum;
  if (x.dtype() != DType::boolean && reduction == "add") combine = Op::add;
  if (x.dtype() != DType::boolean && reduction == "mul") combine = Op::multiply;
  return scatter_at(x, updates, indices, 0, combine);
}

Tensor scatter_elements(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  const Tensor chosen = call.tensor(1, x.ndim());
  return scatter(call, x, indices_along(chosen, call.integer("axis", 0)));
}

Tensor scatter_nd(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 1);
  const Tensor tuples = call.tensor_of_fixed_width(1);
  const Size& length = tuples.extent(-1);
  expect(length.value() <= x.ndim(), "indices {} do not suit data {}", tuples.shape(), x.shape());
  if (length == 0) {  // each tuple stands for the whole
    Shape shape = tuples.shape();
    shape.pop_back();
    const Tensor whole = moveaxis(append_axes(x), -1, 0);
    return picked(scatter(call, whole, {full(shape, 0, DType::i64)}), 0, 0);
  }
  Tensors indices;
  for (int64_t i = 0; i < length.value(); ++i) indices.push_back(picked(tuples, -1, i));
  return scatter(call, x, indices);
}

const Family family{{"Scatter", scatter_elements},
                    {"ScatterElements", scatter_elements},
                    {"ScatterND", scatter_nd}};

}  // namespace

}  // namespace turnout::onnx
