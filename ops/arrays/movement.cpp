#include <algorithm>

#include "ops/arrays/indexing.h"

namespace turnout {
namespace {

using lazy::operation;

void check_shape(std::string_view name, const Extents& shape) {
  if (std::ranges::count(shape, -1) > 1 ||
      std::ranges::any_of(shape, [](int64_t size) { return size < -1; })) {
    fail(ErrorCode::invalid_argument, "{}: {} is not a shape", name, to_string(to_shape(shape)));
  }
}

/// Replaces a size of -1 by the one that gives `count` elements.
Shape completed(Shape shape, const Size& count) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end())
    *open = floor_divide(count, -element_count(shape));
  return shape;
}

/// Makes `count` copies of the whole axis, or of each of its elements.
Tensor copied(std::string_view name, const Tensor& x, int64_t axis, int64_t count, bool whole) {
  if (count < 0) fail(ErrorCode::invalid_argument, "{}: the count {} is negative", name, count);
  if (count == 1) return x;
  return operation(name, {axis, count}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape joined = b.shape(in[0]);
    Shape apart = joined;
    const int64_t copies = whole ? axis : axis + 1;
    apart.insert(apart.begin() + copies, 1);
    const Value single = b.reshape(in[0], apart);
    apart[copies] = count;
    joined[axis] *= count;
    return b.reshape(b.broadcast_to(single, apart), joined);
  });
}

Tensor rolled(const Tensor& x, int64_t axis, int64_t shift) {
  if (x.size() == 0 || shift == 0) return x;
  return operation("roll", {axis, shift}, {x}, [=](GraphBuilder& b, const Values& in) {
    const Size extent = b.shape(in[0])[axis];
    const Size moved = modulo(shift, extent);
    const Value end = b.slice(in[0], axis, extent - moved, moved);
    return b.concat({end, b.slice(in[0], axis, 0, extent - moved)}, axis);
  });
}

}  // namespace

Tensor reshape(const Tensor& x, const Extents& shape) {
  check_shape("reshape", shape);
  // Leading sizes that stay are not part of the recipe, so that it serves any batch.
  const int64_t kept = std::ranges::mismatch(shape, x.shape()).in1 - shape.begin();
  Extents parameters(shape.begin() + kept, shape.end());
  if (!parameters.empty() && x.size() > 0 && element_count(shape) == x.size())
    parameters[0] = -1;  // it may hold the batch
  parameters.push_back(kept);
  return operation("reshape", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    const Shape from = b.shape(in[0]);
    Shape to = completed({parameters.begin(), parameters.end() - 1},
                         element_count(std::span(from).subspan(kept)));
    to.insert(to.begin(), from.begin(), from.begin() + kept);
    return b.reshape(in[0], to);
  });
}

Tensor flatten(const Tensor& x, int64_t start_axis, int64_t end_axis) {
  if (x.ndim() == 0) return flatten(expand_dims(x, 0), start_axis, end_axis);
  const int64_t first = axis_of("flatten", x, start_axis);
  const int64_t last = axis_of("flatten", x, end_axis);
  if (last < first)
    fail(ErrorCode::invalid_argument, "flatten: axis {} comes after axis {}", first, last);
  return merge_axes(x, first, last - first + 1);
}

Tensor unflatten(const Tensor& x, int64_t axis, const Extents& sizes) {
  check_shape("unflatten", sizes);
  axis = axis_of("unflatten", x, axis);
  Extents parameters = sizes;
  parameters.push_back(axis);
  return operation("unflatten", parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    const Shape parts = completed(to_shape(sizes), shape[axis]);
    shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
    return b.reshape(in[0], shape);
  });
}

Tensor permute_dims(const Tensor& x, const Extents& axes) {
  return operation("permute_dims", axes, {x},
                   [=](GraphBuilder& b, const Values& in) { return b.permute(in[0], axes); });
}

Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination) {
  return operation("moveaxis", {source, destination}, {x}, [=](GraphBuilder& b, const Values& in) {
    return b.move_axis(in[0], source, destination);
  });
}

Tensor moveaxis(const Tensor& x, const Extents& sources, const Extents& destinations) {
  const Extents moved = axes_of("moveaxis", x, sources);
  if (axes_of("moveaxis", x, destinations).size() != moved.size()) {
    fail(ErrorCode::invalid_argument, "moveaxis: {} sources do not suit {} destinations",
         sources.size(), destinations.size());
  }
  Extents order(x.ndim(), -1);
  for (std::size_t i = 0; i < moved.size(); ++i)
    order[axis_of("moveaxis", x, destinations[i])] = axis_of("moveaxis", x, sources[i]);
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (!std::ranges::binary_search(moved, axis)) *std::ranges::find(order, -1) = axis;
  }
  return permute_dims(x, order);
}

Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2) {
  Extents order = axis_range(0, x.ndim());
  std::swap(order[axis_of("swapaxes", x, axis1)], order[axis_of("swapaxes", x, axis2)]);
  return permute_dims(x, order);
}

Tensor matrix_transpose(const Tensor& x) { return moveaxis(x, -1, -2); }

Tensor broadcast_to(const Tensor& x, const Extents& shape) {
  if (shape.empty() || shape[0] < 0) {
    return operation("broadcast_to", shape, {x}, [=](GraphBuilder& b, const Values& in) {
      return b.broadcast_to(in[0], to_shape(shape));
    });
  }
  // The first size may be a batch.
  Extents rest = shape;
  rest[0] = INT64_MAX;
  return operation("broadcast_to", rest, {x, lazy::size_operand(shape[0])},
                   [=](GraphBuilder& b, const Values& in) {
                     Shape to = to_shape(rest);
                     to[0] = b.shape(in[1])[0];
                     return b.broadcast_to(in[0], to);
                   });
}

Tensors broadcast_arrays(const Tensors& tensors) {
  Tensors results;
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    results.push_back(
        operation("broadcast_arrays", {i}, tensors, [=](GraphBuilder& b, const Values& in) {
          Shape common;
          for (const Value each : in) common = broadcast_shapes(common, b.shape(each));
          return b.broadcast_to(in[i], common);
        }));
  }
  return results;
}

Tensor expand_dims(const Tensor& x, int64_t axis) {
  if (axis < -x.ndim() - 1 || axis > x.ndim()) {
    fail(ErrorCode::out_of_range, "expand_dims: axis {} is out of range for rank {}", axis,
         x.ndim() + 1);
  }
  return operation("expand_dims", {axis}, {x}, [=](GraphBuilder& b, const Values& in) {
    Shape shape = b.shape(in[0]);
    shape.insert(shape.begin() + normalize_axis(axis, std::ssize(shape) + 1), 1);
    return b.reshape(in[0], shape);
  });
}

Tensor squeeze(const Tensor& x, const Extents& axes) {
  return operation("squeeze", axes, {x},
                   [=](GraphBuilder& b, const Values& in) { return b.squeeze(in[0], axes); });
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const Extents chosen = axes_of("flip", x, axes);
  return operation("flip", chosen, {x}, [=](GraphBuilder& b, const Values& in) {
    Value flipped = in[0];
    for (const int64_t axis : chosen) flipped = b.flip(flipped, axis);
    return flipped;
  });
}

Tensor concat(const Tensors& parts, int64_t axis) {
  return operation("concat", {axis}, promote(parts),
                   [=](GraphBuilder& b, const Values& in) { return b.concat(in, axis); });
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors raised;
  for (const Tensor& part : promote(parts)) raised.push_back(expand_dims(part, axis));
  return concat(raised, axis);
}

Tensors split(const Tensor& x, int64_t sections, int64_t axis) {
  axis = axis_of("split", x, axis);
  if (sections < 1 || x.shape()[axis] % sections != 0) {
    fail(ErrorCode::invalid_argument, "split: size {} does not divide into {} equal parts",
         x.shape()[axis], sections);
  }
  Tensors parts;
  for (int64_t i = 0; i < sections; ++i) {
    parts.push_back(
        operation("split", {axis, sections, i}, {x}, [=](GraphBuilder& b, const Values& in) {
          const Size length = floor_divide(b.shape(in[0])[axis], sections);
          return b.slice(in[0], axis, length * i, length);
        }));
  }
  return parts;
}

Tensors split_at(const Tensor& x, const Extents& indices, int64_t axis) {
  axis = axis_of("split", x, axis);
  Tensors parts;
  std::optional<int64_t> start;
  for (const int64_t stop : indices) {
    parts.push_back(sliced(x, axis, {start, stop}));
    start = stop;
  }
  parts.push_back(sliced(x, axis, {start}));
  return parts;
}

Tensors unstack(const Tensor& x, int64_t axis) {
  axis = axis_of("unstack", x, axis);
  Tensors parts;
  for (int64_t i = 0; i < x.shape()[axis]; ++i) parts.push_back(picked(x, axis, i));
  return parts;
}

Tensor tile(const Tensor& x, const Extents& repetitions) {
  const int64_t count = std::ssize(repetitions);
  Tensor tiled = insert_axes(x, 0, std::max<int64_t>(count - x.ndim(), 0));
  for (int64_t i = 0; i < count; ++i)
    tiled = copied("tile", tiled, tiled.ndim() - count + i, repetitions[i], true);
  return tiled;
}

Tensor repeat(const Tensor& x, int64_t count, std::optional<int64_t> axis) {
  if (!axis) return repeat(flatten(x), count, 0);
  return copied("repeat", x, axis_of("repeat", x, *axis), count, false);
}

Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis) {
  if (!axis) return repeat(flatten(x), counts, 0);
  const int64_t extent = x.shape()[axis_of("repeat", x, *axis)];
  if (!is_integer(counts.dtype()) || !broadcasts_to(counts, {extent})) {
    fail(ErrorCode::invalid_argument, "repeat: expected 1 or {} integer counts, found {}{}", extent,
         counts.dtype(), shape_text(counts));
  }
  const Array read = with_context("repeat", [&] { return counts.array(); });
  if (read.size() == 1) return repeat(x, read.integer(0), axis);
  Size total = 0;
  for (int64_t i = 0; i < extent; ++i) {
    if (read.integer(i) < 0)
      fail(ErrorCode::invalid_argument, "repeat: the count {} is negative", read.integer(i));
    total += read.integer(i);
  }
  Array sources(DType::i64, {total.value()});
  for (int64_t i = 0, next = 0; i < extent; ++i) {
    for (int64_t left = read.integer(i); left > 0; --left) sources.set_integer(next++, i);
  }
  return take(x, Tensor(sources), *axis);
}

Tensor roll(const Tensor& x, const Extents& shifts, const Axes& axes) {
  if (!axes) return reshape_like(roll(flatten(x), shifts, Extents{0}), x);
  if (shifts.size() != axes->size() && shifts.size() != 1 && axes->size() != 1) {
    fail(ErrorCode::invalid_argument, "roll: {} shifts do not suit {} axes", shifts.size(),
         axes->size());
  }
  Tensor result = x;
  for (std::size_t i = 0; i < (shifts.size() == 1 ? axes->size() : shifts.size()); ++i) {
    const int64_t axis = axis_of("roll", x, (*axes)[i % axes->size()]);
    result = rolled(result, axis, shifts[i % shifts.size()]);
  }
  return result;
}

}  // namespace turnout
