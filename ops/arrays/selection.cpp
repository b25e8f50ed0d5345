#include "ops/arrays/selection.h"

#include "lazy/building.h"
#include "ops/arrays/indexing.h"
#include "ops/arrays/padding.h"

namespace turnout {

Tensor moved_to(const Tensor& values, const Tensor& places) {
  return scatter_unique(broadcast_like(astype(0, values.dtype()), places), values,
                        indices_along(places, -1));
}

namespace {

/// In the type of `x`, where `cumulative_sum` would take 64 bits.
Tensor running_sum(const Tensor& x) {
  return lazy::operation("running_sum", {}, {x}, [](GraphBuilder& b, const Values& in) {
    return b.scan(Op::add, in[0], b.rank(in[0]) - 1);
  });
}

/// Where each element goes if the flagged ones come first. Each has a place of its own, so all can
/// be written in parallel.
Tensor destinations(const Tensor& flags) {
  const DType narrowest = is_certain(flags.extent(-1) <= INT32_MAX) ? DType::i32 : DType::i64;
  const Tensor so_far = astype(running_sum(astype(flags, narrowest)), DType::i64);
  const Tensor total = count_nonzero(flags, Extents{-1}, true);
  return where(flags, so_far - 1, total + positions(flags, -1) - so_far);
}

}  // namespace

Tensor partitioned(const Tensor& flags) {
  return lazy::composite("partitioned", {}, {flags}, [](const Tensors& in) {
    return moved_to(positions(in[0], -1), destinations(in[0]));
  });
}

Selection::Selection(std::string_view name, const Tensor& flags, const NonzeroOptions& options) {
  require(!options.size || !options.limit, "{}: give a size or a limit, not both", name);
  Integer length = options.size.value_or(options.limit.value_or(INT64_MAX));
  require(length >= 0, "{}: the size {} is negative", name, length);

  const Tensor count = count_nonzero(flags);
  if (!options.size) {
    const std::optional<Integer> read = lazy::read_count(count);
    if (!read) {
      fail(ErrorCode::invalid_argument,
           "{}: the size of the result depends on a tensor that has no value to read inside a "
           "transform; pass a size to nonzero or a set function, or use where in place of a mask",
           name);
    }
    length = options.limit ? Integer(min(length, *read)) : *read;
  }
  if (!options.size && !options.last) flags_ = flags;
  Tensor ranks = count_to(length);
  if (options.last) ranks = ranks + maximum(count - length, 0);
  if (options.size) {
    is_used_ = ranks < count;
    ranks = where(*is_used_, ranks, 0);
  }
  places_ = take(options.size ? never_empty(partitioned(flags)) : partitioned(flags), ranks);
}

Tensor Selection::of(const Tensor& x, const Tensor& fill) const {
  if (flags_ && x.ndim() == 1) {
    // Single elements are moved as fast as their positions would be.
    const Tensor moved =
        lazy::composite("partitioned_values", {}, {x, *flags_},
                        [](const Tensors& in) { return moved_to(in[0], destinations(in[1])); });
    return narrow(moved, 0, 0, places_.extent(0));
  }
  return filled(take(is_used_ ? never_empty(x) : x, places_), fill);
}

Tensor Selection::filled(const Tensor& rows, const Tensor& fill) const {
  if (!is_used_) return rows;
  return where(insert_axes(*is_used_, 1, rows.ndim() - 1), rows, astype(fill, rows.dtype()));
}

Tensors nonzero(const Tensor& x, const NonzeroOptions& options) {
  if (x.ndim() == 0) fail(ErrorCode::invalid_argument, "nonzero: a scalar has no indices");
  const Selection selection("nonzero", flatten(astype(x, DType::boolean)), options);
  Tensors indices;
  Tensor rest = selection.places();
  for (int64_t axis = x.ndim() - 1; axis > 0; --axis) {
    indices.insert(indices.begin(), fmod(rest, extent_of(x, axis)));
    rest = quotient(rest, extent_of(x, axis));
  }
  indices.insert(indices.begin(), rest);
  for (Tensor& index : indices) index = selection.filled(index, options.fill_value);
  return indices;
}

Tensors nonzero(const Tensor& x) { return nonzero(x, {}); }

}  // namespace turnout
