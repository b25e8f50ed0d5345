// Operators that choose elements by their values.
#include "formats/onnx/operators.h"
#include "ir/control.h"
#include "turnout/order.h"
#include "turnout/sets.h"

namespace turnout::onnx {
namespace {

Tensor non_zero(Call& call) {
  const Tensor x = call.tensor(0);
  if (x.ndim() > 0) return stack(nonzero(x));
  return zeros({0, nonzero(flatten(x))[0].size()}, DType::i64);
}

Tensor compress(Call& call) {
  const Tensor x = call.tensor(0);
  const Tensor condition = call.tensor(1, 1);
  expect(condition.dtype() == DType::boolean, "the condition is {}, not bool", condition.dtype());
  return take(call.has("axis") ? x : flatten(x), nonzero(condition)[0], call.integer("axis", 0));
}

Tensor top_k(Call& call) {
  const Tensor x = call.tensor(0);
  const int64_t axis = call.integer("axis", -1);
  const Size count = call.opset() < 10 ? call.integer("k") : call.size(1);
  call.require(min(count, 0) + min(x.extent(axis) - count, 0), "k is {}, but the axis has size {}",
               {count, x.extent(axis)});
  call.ignore("sorted");  // any order will do if it is 0
  const auto [values, indices] = topk(x, max(count, 0), axis, call.flag("largest", true));
  call.set_output(1, indices);
  return values;
}

Tensor distinct(Call& call) {
  const Tensor x = call.tensor(0);
  UniqueOptions options{.sorted = call.flag("sorted", true)};
  if (call.has("axis")) options.axis = call.integer("axis");
  const Unique found = unique(x, options);
  call.set_output(1, found.indices);
  call.set_output(2, flatten(found.inverse_indices));
  call.set_output(3, found.counts);
  return take(options.axis ? x : flatten(x), found.indices, options.axis.value_or(0));
}

const Family family{
    {"Compress", compress},
    {"NonZero", non_zero},
    {"TopK", top_k},
    {"Unique", distinct},
};

}  // namespace

}  // namespace turnout::onnx
