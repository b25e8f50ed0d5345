// The functions that give a tensor with some of its elements replaced.
#include <algorithm>

#include "ops/arrays/indexing.h"

namespace turnout {
namespace {

using lazy::operation;

/// A scatter in which no index repeats, so that the order of the writes does not matter.
Value scatter_unique(GraphBuilder& b, Value x, Value updates, const Values& indices, int64_t axis) {
  const Value ordered = b.scatter(x, updates, indices, axis);
  Node node = b.graph().node(ordered);
  if (node.op != Op::scatter) return ordered;  // folded
  node.as<op::Indexing>().unique = true;
  return b.graph().add(std::move(node));
}

Tensor scatter_elements(std::string_view name, std::optional<Op> combine, const Tensor& x,
                        int64_t axis, const Tensor& index, const Tensor& source) {
  axis = axis_of(name, x, axis);
  check_elementwise_index(name, x, axis, index);
  if (source.ndim() != 0 && !std::ranges::equal(index.shape(), source.shape(), std::less_equal())) {
    fail(ErrorCode::invalid_argument, "{}: a source of {} does not cover an index of {}", name,
         shape_text(source), shape_text(index));
  }
  return operation(name, {axis}, {x, astype(source, x.dtype()), as_index(index)},
                   [=](GraphBuilder& b, const Values& in) {
                     const Shape shape = b.shape(in[2]);
                     Value updates = in[1];
                     for (int64_t i = 0; i < b.rank(updates); ++i)
                       updates = b.slice(updates, i, 0, shape[i]);
                     return b.scatter(in[0], updates, elementwise_indices(b, shape, axis, in[2]), 0,
                                      combine);
                   });
}

/// As `promote`, except that a number is not rounded to a half type before it is added.
Tensors addends(const Tensor& x, const Tensor& updates) {
  return is_weak(updates) ? promote_to_compute_type({x, updates}) : promote({x, updates});
}

/// Checks the operands of a write along `axis`, and gives the position as an i64.
Tensor start_of_write(std::string_view name, const Tensor& x, const Tensor& update,
                      const Tensor& position, int64_t axis) {
  Extents shape = update.shape();
  if (update.ndim() == x.ndim()) shape[axis] = x.shape()[axis];
  if (shape != x.shape()) {
    fail(ErrorCode::invalid_argument, "{}: an update of {} does not suit {} on axis {}", name,
         shape_text(update), shape_text(x), axis);
  }
  if (position.ndim() != 0 || !is_integer(position.dtype())) {
    fail(ErrorCode::invalid_argument, "{}: the position must be one integer, found {}{}", name,
         position.dtype(), shape_text(position));
  }
  return astype(as_index(position), DType::i64);
}

/// Writes as many of the last elements of `update` as the axis holds.
Tensor written(std::string_view name, const Tensor& x, const Tensor& update, const Tensor& places,
               int64_t axis) {
  return operation(name, {axis}, {x, astype(update, x.dtype()), flatten(places)},
                   [=](GraphBuilder& b, const Values& in) {
                     const Size length = b.shape(in[1])[axis];
                     const Size kept = min(length, b.shape(in[0])[axis]);
                     const Value updates = b.slice(in[1], axis, length - kept, kept);
                     return scatter_unique(b, in[0], updates,
                                           {b.slice(in[2], 0, length - kept, kept)}, axis);
                   });
}

/// The mask in `x[mask] = value`, if `where` does the same. The mask then need not be read.
const Tensor* selecting_mask(const Tensor& x, const std::vector<Index>& indices,
                             const Tensor& value) {
  const Tensor* mask = indices.size() == 1 ? std::get_if<Tensor>(&indices.front()) : nullptr;
  if (!mask || mask->dtype() != DType::boolean) return nullptr;
  const auto [unmatched, rest] = std::ranges::mismatch(mask->shape(), x.shape());
  return unmatched == mask->shape().end() && broadcasts_to(value, {rest, x.shape().end()})
             ? mask
             : nullptr;
}

}  // namespace

Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value) {
  Tensor update = astype(value, x.dtype());
  if (const Tensor* mask = selecting_mask(x, indices, value))
    return where(insert_axes(*mask, mask->ndim(), x.ndim() - mask->ndim()), update, x);

  const Tensor target = x[indices];
  while (update.ndim() > target.ndim() && update.shape()[0] == 1) update = squeeze(update, {0});
  if (!broadcasts_to(update, target.shape())) {
    fail(ErrorCode::invalid_argument, "assign: cannot broadcast {} to {}", shape_text(value),
         shape_text(target));
  }
  if (target.size() == 0) return x;
  if (x.ndim() == 0) return reshape_like(update, x);

  // An integer becomes an input of the plan, so that a loop over the rows compiles once.
  std::vector<Index> general = indices;
  bool unique = true;
  for (Index& index : general) {
    if (const auto* places = std::get_if<Tensor>(&index))
      unique = unique && (places->size() == 1 || places->dtype() == DType::boolean);
    if (const auto* number = std::get_if<int64_t>(&index)) index = Tensor(*number);
  }
  // Indexing the coordinates of the elements tells where each update goes.
  Tensors operands = {x, update};
  for (int64_t axis = 0; axis < x.ndim(); ++axis)
    operands.push_back(broadcast_like(positions(x, axis), x)[general]);
  return operation("assign", {unique ? 1 : 0}, operands, [=](GraphBuilder& b, const Values& in) {
    const Values coordinates(in.begin() + 2, in.end());
    return unique ? scatter_unique(b, in[0], in[1], coordinates, 0)
                  : b.scatter(in[0], in[1], coordinates, 0);
  });
}

Tensor scatter(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  return scatter_elements("scatter", {}, x, axis, index, source);
}

Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensors operands = addends(x, source);
  return astype(scatter_elements("scatter_add", Op::add, operands[0], axis, index, operands[1]),
                result_type({x, source}));
}

Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  Tensors operands = addends(x, updates);
  operands.push_back(as_index(indices));
  const Tensor sums =
      operation("index_add", {axis}, operands, [=](GraphBuilder& b, const Values& in) {
        return b.scatter(in[0], in[1], {in[2]}, axis, Op::add);
      });
  return astype(sums, result_type({x, updates}));
}

Tensor write_slice(const Tensor& x, const Tensor& update, const Tensor& position, int64_t axis) {
  constexpr std::string_view name = "write_slice";
  axis = axis_of(name, x, axis);
  const Tensor start = start_of_write(name, x, update, position, axis);
  const int64_t known = position.state()->number.value_or(lazy::Number{}).integer;
  if (known < 0 || known > x.shape()[axis] - update.shape()[axis]) {
    fail(ErrorCode::out_of_range, "{}: {} elements at position {} do not fit in size {}", name,
         update.shape()[axis], known, x.shape()[axis]);
  }
  // A negative index would count from the end, so it is moved out of range.
  const Tensor places = where(start < 0, extent_of(x, axis), start + positions(update, axis));
  return written(name, x, update, places, axis);
}

Tensor write_slice_rotating(const Tensor& x, const Tensor& update, const Tensor& position,
                            int64_t axis) {
  constexpr std::string_view name = "write_slice_rotating";
  axis = axis_of(name, x, axis);
  const Tensor start = start_of_write(name, x, update, position, axis);
  const Tensor extent = extent_of(x, axis);
  const Tensor places = remainder(remainder(start, extent) + positions(update, axis), extent);
  return written(name, x, update, places, axis);
}

}  // namespace turnout
