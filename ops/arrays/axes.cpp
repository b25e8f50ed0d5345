#include "ops/arrays/axes.h"

#include <algorithm>
#include <numeric>

namespace turnout {

using lazy::operation;

int64_t axis_of(std::string_view name, const Tensor& x, int64_t axis) {
  return with_context(name, [&] { return normalize_axis(axis, x.ndim()); });
}

Extents axes_of(std::string_view name, const Tensor& x, const Axes& axes) {
  if (!axes) return axis_range(0, x.ndim());
  return with_context(name, [&] { return normalize_axes(*axes, x.ndim()); });
}

Extents axis_range(int64_t first, int64_t end) {
  Extents axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor extent_of(const Tensor& x, int64_t axis) {
  return operation("extent", {axis}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.sizes({b.shape(in[0])[normalize_axis(axis, b.rank(in[0]))]}, {});
  });
}

Tensor count_to(const Integer& count, int64_t later_axes) {
  const auto build = [](GraphBuilder& b, const Values& in) { return b.iota(b.shape(in[0])[0]); };
  return append_axes(operation("arange", {}, {lazy::size_operand(count)}, build), later_axes);
}

Value positions(GraphBuilder& b, const Shape& shape, int64_t axis) {
  axis = normalize_axis(axis, std::ssize(shape));
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return b.reshape(b.iota(shape[axis]), line);
}

Tensor positions(const Tensor& x, int64_t axis) {
  axis_of("positions", x, axis);
  return operation("positions", {axis}, {x}, [=](GraphBuilder& b, const Values& in) {
    return positions(b, b.shape(in[0]), axis);
  });
}

Tensor ratio(double numerator, const Integer& count, DType dtype) {
  if (count.is_constant()) return numerator / static_cast<double>(count.value());
  return numerator / astype(count, dtype);
}

Tensor merge_axes(const Tensor& x, int64_t first, int64_t count) {
  if (count == 1) return x;
  if (first < 0) first += x.ndim();
  return operation("merge_axes", {first, count}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    const Size merged = element_count(std::span(shape).subspan(first, count));
    shape.insert(shape.erase(shape.begin() + first, shape.begin() + first + count), merged);
    return b.reshape(in[0], shape);
  });
}

Tensor split_axis(const Tensor& x, int64_t axis, const Integer& outer) {
  const Integer& whole = x.extent(axis);
  require(Integer(modulo(whole, outer)) == 0, "a size of {} does not divide into {} parts", whole,
          outer);
  return unflatten(x, axis, {outer, -1});
}

Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank) {
  return append_axes(flatten(vector), rank - 1 - axis);
}

Tensor insert_axes(const Tensor& x, int64_t axis, int64_t count) {
  if (count == 0) return x;
  return operation("insert_axes", {axis, count}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    shape.insert(shape.begin() + axis, count, 1);
    return b.reshape(in[0], shape);
  });
}

Tensor reshape_like(const Tensor& x, const Tensor& like) {
  return operation("reshape_like", {}, {x, like}, [](GraphBuilder& b, const Values& in) {
    return b.reshape(in[0], b.shape(in[1]));
  });
}

Tensor broadcast_like(const Tensor& x, const Tensor& like) {
  return operation("broadcast", {}, {x, like}, [](GraphBuilder& b, const Values& in) {
    return b.broadcast_to(in[0], b.shape(in[1]));
  });
}

Truth broadcasts_to(const Tensor& x, const Integers& shape) {
  if (x.ndim() > std::ssize(shape)) return false;
  Truth all = true;
  for (int64_t axis = -x.ndim(); axis < 0; ++axis)
    all = both(all, either(x.extent(axis) == 1, x.extent(axis) == shape.end()[axis]));
  return all;
}

Tensor with_shape(const Tensor& x, const Integers& shape, std::string_view what) {
  require(x.ndim() == std::ssize(shape), "expected {} of shape {}, found {}", what, shape,
          x.shape());
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    require(x.shape()[axis] == shape[axis], "expected size {} on axis {} of {}, found {}",
            shape[axis], axis, what, x.shape()[axis]);
  }
  return is_certain(x.shape() == shape) ? x : reshape(x, shape);
}

}  // namespace turnout
