// Ways to use a tensor's sizes without writing them into a recipe, which would then serve no
// others.
#pragma once

#include "ops/elementwise/promotion.h"

namespace turnout {

/// `axis` counted from the start. `name` is the operation that an error blames.
int64_t axis_of(std::string_view name, const Tensor& x, int64_t axis);
/// The same for several, in ascending order.
Extents axes_of(std::string_view name, const Tensor& x, const Axes& axes);
/// `first`, `first` + 1, ... below `end`.
Extents axis_range(int64_t first, int64_t end);
/// As in `[2, 3]`, for messages.
std::string shape_text(const Tensor& x);

/// The size of `axis`, as an i64 scalar.
Tensor extent_of(const Tensor& x, int64_t axis);
/// 0, 1, ... along `axis` of `x`. The other axes have size 1.
Tensor positions(const Tensor& x, int64_t axis);
Value positions(GraphBuilder& b, const Shape& shape, int64_t axis);

/// Makes one axis of the `count` axes from `first` on.
Tensor merge_axes(const Tensor& x, int64_t first, int64_t count);
/// Inserts `count` axes of size 1 before `axis`.
Tensor insert_axes(const Tensor& x, int64_t axis, int64_t count);
Tensor reshape_like(const Tensor& x, const Tensor& like);
Tensor broadcast_like(const Tensor& x, const Tensor& like);
/// Whether `x` broadcasts to `shape`, which does not grow.
bool broadcasts_to(const Tensor& x, const Extents& shape);

}  // namespace turnout
