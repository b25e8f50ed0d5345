// The functions that give a tensor with some of its elements replaced.
#include "ops/arrays/assignment.h"

#include <algorithm>

#include "ops/arrays/indexing.h"

namespace turnout {
namespace {

using lazy::operation;

Tensor scattered(const Tensor& x, const Tensor& updates, const Tensors& indices, int64_t axis,
                 std::optional<Op> combine, bool is_unique) {
  Tensors operands = {x, astype(updates, x.dtype())};
  for (const Tensor& index : indices) operands.push_back(as_index(index));
  const Extents parameters = {axis, combine ? static_cast<int64_t>(*combine) : -1, is_unique};
  return operation("scatter", parameters, operands, [=](GraphBuilder& b, const Values& in) {
    const Value ordered = b.scatter(in[0], in[1], {in.begin() + 2, in.end()}, axis, combine);
    Node node = b.graph().node(ordered);
    if (!is_unique || node.op != Op::scatter) return ordered;  // it may be folded
    node.as<op::Indexing>().unique = true;
    return b.graph().add(std::move(node));
  });
}

Tensor scatter_elements(std::string_view name, std::optional<Op> combine, const Tensor& x,
                        int64_t axis, const Tensor& index, Tensor source) {
  axis = axis_of(name, x, axis);
  check_elementwise_index(name, x, axis, index);
  const Integers shape = source.shape();
  for (int64_t i = 0; i < source.ndim(); ++i) {
    require(source.ndim() == index.ndim() ? index.shape()[i] <= shape[i] : Truth(false),
            "{}: a source of {} does not cover an index of {}", name, shape, index.shape());
    if (!is_certain(index.shape()[i] == shape[i])) source = narrow(source, i, 0, index.shape()[i]);
  }
  return scatter_at(x, source, indices_along(index, axis), 0, combine);
}

/// As `promote`, except that a number is not rounded to a half type before it is added.
Tensors addends(const Tensor& x, const Tensor& updates) {
  return is_weak(updates) ? promote_to_compute_type({x, updates}) : promote({x, updates});
}

/// Checks the operands of a write along `axis`, and gives the position as an i64.
Tensor start_of_write(std::string_view name, const Tensor& x, const Tensor& update,
                      const Tensor& position, int64_t axis) {
  Integers shape = update.shape();
  if (update.ndim() == x.ndim()) shape[axis] = x.shape()[axis];
  require(shape == x.shape(), "{}: an update of {} does not suit {} on axis {}", name,
          update.shape(), x.shape(), axis);
  require(position.ndim() == 0 && is_integer(position.dtype()),
          "{}: the position must be one integer, found {}{}", name, position.dtype(),
          position.shape());
  return astype(as_index(position), DType::i64);
}

/// The last elements of `x` on `axis`, as many as that of `room` has.
Tensor last_that_fit(const Tensor& x, const Tensor& room, int64_t axis) {
  return operation("last_that_fit", {axis}, {x, room}, [=](GraphBuilder& b, const Values& in) {
    const Size length = b.shape(in[0])[axis];
    const Size kept = min(length, b.shape(in[1])[axis]);
    return b.slice(in[0], axis, length - kept, kept);
  });
}

/// The mask in `x[mask] = value`, if `where` does the same. The mask then need not be read.
const Tensor* selecting_mask(const Tensor& x, const std::vector<Index>& indices,
                             const Tensor& value) {
  const Tensor* mask = indices.size() == 1 ? std::get_if<Tensor>(&indices.front()) : nullptr;
  if (!mask || mask->dtype() != DType::boolean || mask->ndim() > x.ndim()) return nullptr;
  const auto rest = x.shape().begin() + mask->ndim();
  const Truth suits = both(mask->shape() == Integers(x.shape().begin(), rest),
                           broadcasts_to(value, {rest, x.shape().end()}));
  return is_certain(suits) ? mask : nullptr;
}

/// The position of the one tensor of integers among `indices`, if the others take whole axes.
std::optional<int64_t> only_picked_axis(const std::vector<Index>& indices) {
  std::optional<int64_t> axis;
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const auto* slice = std::get_if<Slice>(&indices[i]);
    if (slice && !slice->start && !slice->stop && is_certain(slice->step == 1)) continue;
    const auto* places = std::get_if<Tensor>(&indices[i]);
    if (axis || !places || places->dtype() == DType::boolean) return std::nullopt;
    axis = i;
  }
  return axis;
}

}  // namespace

Tensor scatter_at(const Tensor& x, const Tensor& updates, const Tensors& indices, int64_t axis,
                  std::optional<Op> combine) {
  return scattered(x, updates, indices, axis, combine, false);
}

Tensor scatter_unique(const Tensor& x, const Tensor& updates, const Tensors& indices,
                      int64_t axis) {
  return scattered(x, updates, indices, axis, {}, true);
}

Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value) {
  return assign(x, indices, value, false);
}

Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value,
              bool is_unique) {
  Tensor update = astype(value, x.dtype());
  if (const Tensor* mask = selecting_mask(x, indices, value))
    return where(insert_axes(*mask, mask->ndim(), x.ndim() - mask->ndim()), update, x);

  const Tensor target = x[indices];
  while (update.ndim() > target.ndim() && !is_certain(update.shape()[0] != 1))
    update = squeeze(update, {0});
  require(broadcasts_to(update, target.shape()), "assign: cannot broadcast {} to {}", value.shape(),
          target.shape());
  if (is_certain(target.size() == 0)) return x;
  if (x.ndim() == 0) return reshape_like(update, x);

  // An integer becomes an input of the plan, so that a loop over the rows compiles once.
  std::vector<Index> general = indices;
  bool unique = true;
  bool is_checked = true;  // by making `target`
  for (Index& index : general) {
    if (const auto* places = std::get_if<Tensor>(&index);
        places && places->dtype() != DType::boolean) {
      unique = unique && is_certain(places->size() == 1);
      is_checked = false;
    }
    if (const auto* number = std::get_if<int64_t>(&index)) index = Tensor(*number);
  }
  // Updates that may meet are made in order. Whole rows can at least be written side by side.
  if (const std::optional<int64_t> axis = only_picked_axis(indices); axis && !unique)
    return scattered(x, update, {std::get<Tensor>(indices[*axis])}, *axis, {}, is_unique);
  // Indexing the coordinates of the elements tells where each update goes.
  const lazy::IndicesInRange in_range(is_checked);
  Tensors coordinates;
  for (int64_t axis = 0; axis < x.ndim(); ++axis)
    coordinates.push_back(broadcast_like(positions(x, axis), x)[general]);
  return scattered(x, update, coordinates, 0, {}, unique || is_unique);
}

Tensor scatter(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  return scatter_elements("scatter", {}, x, axis, index, source);
}

Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensors operands = addends(x, source);
  return astype(scatter_elements("scatter_add", Op::add, operands[0], axis, index, operands[1]),
                result_type({x, source}));
}

Tensor scatter_min(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensors operands = promote({x, source});
  return scatter_elements("scatter_min", Op::minimum, operands[0], axis, index, operands[1]);
}

Tensor scatter_max(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensors operands = promote({x, source});
  return scatter_elements("scatter_max", Op::maximum, operands[0], axis, index, operands[1]);
}

Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  const Tensors operands = addends(x, updates);
  return astype(scatter_at(operands[0], operands[1], {indices}, axis, Op::add),
                result_type({x, updates}));
}

Tensor write_slice(const Tensor& x, const Tensor& update, const Tensor& position, int64_t axis) {
  constexpr std::string_view name = "write_slice";
  axis = axis_of(name, x, axis);
  const Tensor start = start_of_write(name, x, update, position, axis);
  const int64_t known = position.state()->number.value_or(lazy::Number{}).integer;
  require(both(known >= 0, known <= x.shape()[axis] - update.shape()[axis]),
          ErrorCode::out_of_range, "{}: {} elements at position {} do not fit in size {}", name,
          update.shape()[axis], known, x.shape()[axis]);
  // A negative index would count from the end, so it is moved out of range.
  const Tensor places = where(start < 0, extent_of(x, axis), start + positions(update, axis));
  const lazy::IndicesInRange in_range(position.state()->number.has_value());
  return scatter_unique(x, update, {flatten(places)}, axis);
}

Tensor write_slice_rotating(const Tensor& x, const Tensor& update, const Tensor& position,
                            int64_t axis) {
  constexpr std::string_view name = "write_slice_rotating";
  axis = axis_of(name, x, axis);
  const Tensor start = start_of_write(name, x, update, position, axis);
  const Tensor extent = extent_of(x, axis);
  const Tensor places = remainder(remainder(start, extent) + positions(update, axis), extent);
  const lazy::IndicesInRange in_range(true);
  return scatter_unique(x, last_that_fit(update, x, axis),
                        {flatten(last_that_fit(places, x, axis))}, axis);
}

}  // namespace turnout
