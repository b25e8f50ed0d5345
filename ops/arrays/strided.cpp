#include "ops/arrays/strided.h"

#include <algorithm>
#include <numeric>

#include "backends/abi.h"
#include "base/strides.h"
#include "executor/allocator.h"

namespace turnout {

Tensor view_of(const StridedArray& array, Allocator* pin) {
  const auto& [span, offset, extents, strides] = array;
  const auto [before, after] = reach_of(extents, strides);
  const bool dense = is_dense(extents, strides);
  // The longest strides go first, so that no view on the way is much larger than the span.
  Extents order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) {
    return std::pair(dense ? 0 : -std::abs(array.strides[axis]), axis);
  });
  Extents directions;
  Shape integers = {offset - before, before + 1 + after};
  for (const int64_t axis : order) {
    const int64_t stride = extents[axis] == 1 || dense ? 0 : strides[axis];
    directions.push_back(std::clamp<int64_t>(stride, -1, 1));
    integers.insert(integers.end(), {extents[axis], std::abs(stride)});
  }
  const auto build = [=](GraphBuilder& b, const Values& in, lazy::Sizes sizes) {
    Value x = b.slice(in[0], 0, sizes[0], sizes[1]);
    Shape whole;
    Shape stored;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Size& extent = whole.emplace_back(sizes[2 + (2 * i)]);
      stored.push_back(directions[i] == 0 ? 1 : extent);
      if (directions[i] != 0)
        x = b.add(Op::window, {x}, op::Window{{0}, {extent}, {1}, {sizes[3 + (2 * i)]}});
    }
    if (dense) return b.reshape(x, whole);
    x = b.reshape(b.slice(x, 0, 0, 1), stored);
    Extents places(order.size());
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      if (directions[i] < 0) x = b.flip(x, i);
      places[order[i]] = i;
    }
    return b.permute(b.broadcast_to(x, whole), places);
  };
  Extents parameters = {dense ? 1 : 0};
  for (const Extents& part : {order, directions})
    parameters.insert(parameters.end(), part.begin(), part.end());
  Tensor view = lazy::operation("strided", parameters, {lazy::holding(span, pin)}, integers, build);
  view.state()->is_formula = true;
  view.state()->strided = std::make_shared<const StridedArray>(array);
  return view;
}

Tensor share_foreign(Allocator& place, int64_t address, DType dtype, const Extents& extents,
                     const Extents& strides, std::shared_ptr<void> owner) {
  Device& device = *place.device();
  if (is_dense(extents, strides) && address % abi::buffer_alignment == 0)
    return lazy::holding(DeviceArray::foreign(device, address, dtype, extents, std::move(owner)),
                         &place);
  // Kernels want a buffer to be aligned. A driver's allocations are, so the bytes before exist.
  const int64_t width = byte_width(dtype);
  const auto [before, after] = reach_of(extents, strides);
  const int64_t lowest = address - (before * width);
  const int64_t start = lowest - (lowest % abi::buffer_alignment);
  const int64_t offset = (address - start) / width;
  return view_of(
      {DeviceArray::foreign(device, start, dtype, {offset + 1 + after}, std::move(owner)), offset,
       extents, strides},
      &place);
}

}  // namespace turnout
