// Ways to use a tensor's sizes without writing them into a recipe, which would then serve no
// others.
#pragma once

#include "lazy/questions.h"
#include "lazy/state.h"
#include "ops/elementwise/promotion.h"
#include "turnout/operations.h"

namespace turnout {

/// `axis` counted from the start. `name` is the operation that an error blames.
int64_t axis_of(std::string_view name, const Tensor& x, int64_t axis);
/// The same for several, in ascending order.
Extents axes_of(std::string_view name, const Tensor& x, const Axes& axes);
/// `first`, `first` + 1, ... below `end`.
Extents axis_range(int64_t first, int64_t end);

/// The size of `axis`, as an i64 scalar.
Tensor extent_of(const Tensor& x, int64_t axis);
/// 0, 1, ... `count` - 1 as i64, followed by `later_axes` axes of size 1.
Tensor count_to(const Integer& count, int64_t later_axes = 0);
/// The same along `axis` of `x`. The other axes have size 1.
Tensor positions(const Tensor& x, int64_t axis);
Value positions(GraphBuilder& b, const Shape& shape, int64_t axis);
/// `numerator / count`, which is a number unless `count` is open. Then it has `dtype`.
Tensor ratio(double numerator, const Integer& count, DType dtype);

/// Makes one axis of the `count` axes from `first` on.
Tensor merge_axes(const Tensor& x, int64_t first, int64_t count = 2);
/// Makes two axes of one, the first of size `outer`.
Tensor split_axis(const Tensor& x, int64_t axis, const Integer& outer);
/// Inserts `count` axes of size 1 before `axis`.
Tensor insert_axes(const Tensor& x, int64_t axis, int64_t count);
/// The same at the end.
inline Tensor append_axes(const Tensor& x, int64_t count = 1) {
  return insert_axes(x, x.ndim(), count);
}
/// A vector that runs along `axis` when it is broadcast with a tensor of rank `rank`.
Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank);
Tensor reshape_like(const Tensor& x, const Tensor& like);
Tensor broadcast_like(const Tensor& x, const Tensor& like);
/// Whether `x` broadcasts to `shape`, which does not grow.
Truth broadcasts_to(const Tensor& x, const Integers& shape);
/// `x`, which must have `shape`, with its sizes spelled that way. An error names `what`.
Tensor with_shape(const Tensor& x, const Integers& shape, std::string_view what);

}  // namespace turnout
