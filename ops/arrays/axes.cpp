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
  Extents axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string shape_text(const Tensor& x) { return to_string(to_shape(x.shape())); }

Tensor extent_of(const Tensor& x, int64_t axis) {
  return operation("extent", {axis}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.sizes({b.shape(in[0])[normalize_axis(axis, b.rank(in[0]))]}, {});
  });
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

Tensor merge_axes(const Tensor& x, int64_t first, int64_t count) {
  if (count == 1) return x;
  return operation("merge_axes", {first, count}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    const Size merged = element_count(std::span(shape).subspan(first, count));
    shape.insert(shape.erase(shape.begin() + first, shape.begin() + first + count), merged);
    return b.reshape(in[0], shape);
  });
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

bool broadcasts_to(const Tensor& x, const Extents& shape) {
  return x.ndim() <= std::ssize(shape) &&
         std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

}  // namespace turnout
