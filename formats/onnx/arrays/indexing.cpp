// Operators that pick elements by their positions.
#include "formats/onnx/operators.h"
#include "ops/arrays/diagonals.h"

namespace turnout::onnx {
namespace {

Tensor slice(Call& call) {
  Tensor x = call.tensor(0);
  const bool by_attributes = call.opset() < 10;
  const Shape starts = by_attributes ? to_shape(call.integers("starts")) : call.sizes(1);
  const Shape ends = by_attributes ? to_shape(call.integers("ends")) : call.sizes(2);
  const Extents axes = call.axes(3, 10).value_or(axis_range(0, std::ssize(starts)));
  const Shape steps = call.has_input(4) ? call.sizes(4) : Shape(starts.size(), 1);
  expect(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
      steps.size());
  normalize_axes(axes, x.ndim());  // refuses a repeated axis
  for (std::size_t i = 0; i < axes.size(); ++i) {
    call.require((Integer(steps[i]) != 0).zero(), "a step is 0");
    // Unlike Python, ONNX steps back from the first element if the start lies before that.
    const bool may_precede = steps[i].bounds().low < 0 && starts[i].bounds().low < -1;
    x = sliced(x, axes[i],
               {may_precede ? max(starts[i], -x.extent(axes[i])) : starts[i], ends[i], steps[i]});
  }
  return x;
}

Tensor gather(Call& call) {
  return gather_at(call.tensor(0), {call.tensor(1)}, call.integer("axis", 0));
}

Tensor gather_elements(Call& call) {
  const Tensor x = call.tensor(0);
  const Tensor chosen = call.tensor(1);
  const int64_t rank = x.ndim();
  expect(chosen.ndim() == rank, "the data has rank {} and the indices {}", rank, chosen.ndim());
  return gather_at(x, indices_along(chosen, call.integer("axis", 0)), 0);
}

Tensor gather_nd(Call& call) {
  const Tensor x = call.tensor(0);
  const Tensor tuples = call.tensor_of_fixed_width(1);
  const int64_t batch_rank = call.integer("batch_dims", 0);
  Shape shape = tuples.shape();
  const Size length = shape.back();
  shape.pop_back();
  expect(batch_rank >= 0 && batch_rank <= std::ssize(shape) && length.value() >= 1 &&
             length.value() <= x.ndim() - batch_rank,
         "indices {} with batch_dims {} do not suit data {}", tuples.shape(), batch_rank,
         x.shape());
  Tensors indices;
  for (int64_t axis = 0; axis < batch_rank; ++axis) {
    const Size extent = x.shape()[axis];
    call.require(extent - shape[axis], "the batch sizes differ: {} and {}", {extent, shape[axis]});
    indices.push_back(count_to(shape[axis], std::ssize(shape) - 1 - axis));
  }
  for (int64_t i = 0; i < length.value(); ++i) {
    indices.push_back(picked(tuples, -1, i));
  }
  return gather_at(x, indices, 0);
}

Tensor trilu(Call& call) {
  const Tensor k = call.has_input(1) ? reshape(call.tensor(1), {}) : 0;
  return triangle(call.tensor_of_least_rank(0, 2), k, !call.flag("upper", true));
}

const Family family{
    {"Gather", gather},      {"GatherElements", gather_elements},
    {"GatherND", gather_nd}, {"Slice", slice},
    {"Trilu", trilu},
};

}  // namespace

}  // namespace turnout::onnx
