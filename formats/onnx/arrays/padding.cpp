// Pad, whose amounts may be negative, and known only to a run.
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

Tensor padded(Call& call) {
  Tensor x = call.tensor(0);
  const int64_t rank = x.ndim();
  const std::string_view mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const bool by_attributes = call.opset() < 11;
  const Shape pads = by_attributes ? to_shape(call.integers("pads")) : call.sizes(1);
  const Extents axes = call.has_input(3) ? call.constants(3) : axis_range(0, rank);
  expect(pads.size() == 2 * axes.size(), "expected {} pads, found {}", 2 * axes.size(),
         pads.size());
  normalize_axes(axes, rank);  // refuses a repeated axis
  const Tensor fill = call.has_input(2)
                          ? reshape(call.tensor(2), {})
                          : astype(by_attributes ? call.real("value", 0.0F) : 0, x.dtype());

  Integers before(rank);
  Integers after(rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalize_axis(axes[i], rank);
    const Size& first = pads[i];
    const Size& last = pads[i + axes.size()];
    if (first.bounds().low < 0 || last.bounds().low < 0) {
      x = pad_or_crop(x, axis, first, last, mode, fill);
    } else {
      before[axis] = first;
      after[axis] = last;
    }
  }
  return pad(x, before, after, mode, fill);
}

const Family family{{"Pad", padded}};

}  // namespace

}  // namespace turnout::onnx
