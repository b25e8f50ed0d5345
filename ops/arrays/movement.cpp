#include <algorithm>

#include "lazy/scope.h"
#include "ops/arrays/indexing.h"

namespace turnout {
namespace {

using lazy::operation;

/// The position of the -1, or else the rank.
int64_t inferred_axis(std::string_view name, const Integers& shape) {
  const auto is_negative = [](const Integer& size) { return is_certain(size < 0); };
  const auto first = std::ranges::find_if(shape, is_negative);
  require(first == shape.end() ||
              (is_certain(*first == -1) && std::none_of(first + 1, shape.end(), is_negative)),
          "{}: {} is not a shape", name, shape);
  return first - shape.begin();
}

/// Reshapes the axes from `first` to `end`. The size at `inferred` is 1 in `sizes`, and follows
/// from the others.
Tensor regrouped(std::string_view name, const Tensor& x, int64_t first, int64_t end, Shape sizes,
                 int64_t inferred) {
  if (inferred < std::ssize(sizes)) sizes[inferred] = 1;
  return operation(name, {first, end, inferred}, {x}, std::move(sizes),
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes given) {
                     Shape shape = b.shape(in[0]);
                     const Size count = element_count(std::span(shape).subspan(first, end - first));
                     shape.insert(shape.erase(shape.begin() + first, shape.begin() + end),
                                  given.begin(), given.end());
                     if (inferred < std::ssize(given))
                       shape[first + inferred] = floor_divide(count, element_count(given));
                     return b.reshape(in[0], shape);
                   });
}

/// Makes `count` copies of the whole axis, or of each of its elements.
Tensor copied(std::string_view name, const Tensor& x, int64_t axis, const Integer& count,
              bool whole) {
  require(count >= 0, "{}: the count {} is negative", name, count);
  if (is_certain(count == 1)) return x;
  return operation(name, {axis}, {x}, {count},
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes times) {
                     Shape joined = b.shape(in[0]);
                     Shape apart = joined;
                     const int64_t copies = whole ? axis : axis + 1;
                     apart.insert(apart.begin() + copies, 1);
                     const Value single = b.reshape(in[0], apart);
                     apart[copies] = times[0];
                     joined[axis] *= times[0];
                     return b.reshape(b.broadcast_to(single, apart), joined);
                   });
}

Tensor rolled(const Tensor& x, int64_t axis, Integer shift) {
  if (is_certain(either(shift<-INT32_MAX, shift> INT32_MAX)))
    shift = modulo(shift, max(x.shape()[axis], 1));
  return operation("roll", {axis}, {x}, {shift},
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes by) {
                     const Size extent = b.shape(in[0])[axis];
                     const Size moved = modulo(by[0], max(extent, 1)).at_least(0);
                     if (moved == 0) return in[0];
                     const Value end = b.slice(in[0], axis, extent - moved, moved);
                     return b.concat({end, b.slice(in[0], axis, 0, extent - moved)}, axis);
                   });
}

}  // namespace

Tensor reshape(const Tensor& x, const Integers& shape) {
  // Leading sizes that stay are left out, so that a plan serves any batch.
  const auto is_same = [](const Size& a, const Size& b) { return a == b; };
  const int64_t kept = std::ranges::mismatch(shape, x.shape(), is_same).in1 - shape.begin();
  int64_t inferred = inferred_axis("reshape", shape) - kept;
  const Integer count = x.size();
  if (count.is_constant() && count > 0 && is_certain(shape.product() == count))
    inferred = 0;  // it may hold the batch
  return regrouped("reshape", x, kept, x.ndim(), {shape.begin() + kept, shape.end()}, inferred);
}

Tensor flatten(const Tensor& x, int64_t start_axis, int64_t end_axis) {
  if (x.ndim() == 0) return flatten(expand_dims(x, 0), start_axis, end_axis);
  const int64_t first = axis_of("flatten", x, start_axis);
  const int64_t last = axis_of("flatten", x, end_axis);
  require(last >= first, "flatten: axis {} comes after axis {}", first, last);
  return merge_axes(x, first, last - first + 1);
}

Tensor unflatten(const Tensor& x, int64_t axis, const Integers& sizes) {
  axis = axis_of("unflatten", x, axis);
  return regrouped("unflatten", x, axis, axis + 1, sizes, inferred_axis("unflatten", sizes));
}

Tensor permute_dims(const Tensor& x, const Extents& axes) {
  return operation("permute_dims", axes, {x},
                   [=](GraphBuilder& b, const Values& in) { return b.permute(in[0], axes); });
}

Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination) {
  return operation("moveaxis", {source, destination}, {x}, [=](GraphBuilder& b, const Values& in) {
    if (normalize_axis(source, b.rank(in[0])) == normalize_axis(destination, b.rank(in[0])))
      return in[0];
    return b.move_axis(in[0], source, destination);
  });
}

Tensor moveaxis(const Tensor& x, const Extents& sources, const Extents& destinations) {
  const Extents moved = axes_of("moveaxis", x, sources);
  require(axes_of("moveaxis", x, destinations).size() == moved.size(),
          "moveaxis: {} sources do not suit {} destinations", sources.size(), destinations.size());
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

Tensor broadcast_to(const Tensor& x, const Integers& shape) {
  // The first size may be a batch.
  const bool has_batch = !shape.empty() && shape[0].is_constant() && shape[0] >= 0;
  Tensors operands = {x};
  if (has_batch) operands.push_back(lazy::size_operand(shape[0]));
  return operation("broadcast_to", {}, std::move(operands),
                   {shape.begin() + int{has_batch}, shape.end()},
                   [](GraphBuilder& b, const Values& in, lazy::Sizes rest) {
                     Shape to(rest.begin(), rest.end());
                     if (in.size() == 2) to.insert(to.begin(), b.shape(in[1])[0]);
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
  require(axis >= -x.ndim() - 1 && axis <= x.ndim(), ErrorCode::out_of_range,
          "expand_dims: axis {} is out of range for rank {}", axis, x.ndim() + 1);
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
  require(sections < 1 ? Truth(false) : x.shape()[axis] % sections == 0,
          "split: size {} does not divide into {} equal parts", x.shape()[axis], sections);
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

Tensors split_at(const Tensor& x, const Integers& indices, int64_t axis) {
  axis = axis_of("split", x, axis);
  Tensors parts;
  std::optional<Integer> start;
  for (const Integer& stop : indices) {
    parts.push_back(sliced(x, axis, {start, stop}));
    start = stop;
  }
  parts.push_back(sliced(x, axis, {start}));
  return parts;
}

Tensors unstack(const Tensor& x, int64_t axis) {
  axis = axis_of("unstack", x, axis);
  Tensors parts;
  for (int64_t i = 0, count = x.shape()[axis]; i < count; ++i) parts.push_back(picked(x, axis, i));
  return parts;
}

Tensor tile(const Tensor& x, const Integers& repetitions) {
  const int64_t count = std::ssize(repetitions);
  Tensor tiled = insert_axes(x, 0, std::max<int64_t>(count - x.ndim(), 0));
  for (int64_t i = 0; i < count; ++i)
    tiled = copied("tile", tiled, tiled.ndim() - count + i, repetitions[i], true);
  return tiled;
}

Tensor repeat(const Tensor& x, const Integer& count, std::optional<int64_t> axis) {
  if (!axis) return repeat(flatten(x), count, 0);
  return copied("repeat", x, axis_of("repeat", x, *axis), count, false);
}

Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis) {
  if (!axis) return repeat(flatten(x), counts, 0);
  const Integer& length = x.shape()[axis_of("repeat", x, *axis)];
  require(both(is_integer(counts.dtype()), broadcasts_to(counts, {length})),
          "repeat: expected 1 or {} integer counts, found {}{}", length, counts.dtype(),
          counts.shape());
  const Array read = with_context("repeat", [&] {
    lazy::expect_readable(counts, "the counts decide the shape, so pass them as numbers");
    return counts.array();
  });
  const int64_t extent = read.size();
  if (extent == 1) return repeat(x, read.integer(0), axis);
  Size total = 0;
  for (int64_t i = 0; i < extent; ++i) {
    require(read.integer(i) >= 0, "repeat: the count {} is negative", read.integer(i));
    total += read.integer(i);
  }
  Array sources(DType::i64, {total.value()});
  for (int64_t i = 0, next = 0; i < extent; ++i) {
    for (int64_t left = read.integer(i); left > 0; --left) sources.set_integer(next++, i);
  }
  return take(x, Tensor(sources), *axis);
}

Tensor roll(const Tensor& x, const Integers& shifts, const Axes& axes) {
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
