#include "ops/arrays/selection.h"

#include "ops/arrays/axes.h"

namespace turnout {

Tensor moved_to(const Tensor& values, const Tensor& places) {
  return lazy::operation("moved_to", {}, {values, places}, [](GraphBuilder& b, const Values& in) {
    const Value blank = b.full({b.dtype(in[0]), b.shape(in[0])}, 0);
    const Value ordered = b.scatter(blank, in[0], {in[1]}, 0);
    Node node = b.graph().node(ordered);
    if (node.op != Op::scatter) return ordered;  // folded
    node.as<op::Indexing>().unique = true;
    return b.graph().add(std::move(node));
  });
}

Tensor partitioned(const Tensor& flags) {
  // Every element has a place of its own, so all are written in parallel.
  const Tensor own = positions(flags, 0);
  const Tensor so_far = cumulative_sum(flags, 0);
  return moved_to(own, where(flags, so_far - 1, count_nonzero(flags) + own - so_far));
}

Tensor take_or_zero(const Tensor& x, const Tensor& indices) {
  if (x.shape()[0] > 0) return take(x, indices);
  Extents after(x.ndim());
  after[0] = 1;
  return take(pad(x, Extents(x.ndim()), after), indices);
}

Selection::Selection(std::string_view name, const Tensor& flags, const NonzeroOptions& options) {
  if (options.size && options.limit)
    fail(ErrorCode::invalid_argument, "{}: give a size or a limit, not both", name);
  int64_t length = options.size.value_or(options.limit.value_or(INT64_MAX));
  if (length < 0) fail(ErrorCode::invalid_argument, "{}: the size {} is negative", name, length);

  const Tensor count = count_nonzero(flags);
  if (!options.size) {
    if (flags.state()->level != 0) {
      fail(ErrorCode::invalid_argument,
           "{}: the size of the result depends on a tensor that has no value to read inside a "
           "transform; pass a size",
           name);
    }
    length = std::min(length, count.array().integer(0));
  }
  Tensor ranks = arange(0, length);
  if (options.last) ranks = ranks + maximum(count - length, 0);
  if (options.size) {
    is_used_ = ranks < count;
    ranks = where(*is_used_, ranks, 0);
  }
  places_ = take_or_zero(partitioned(flags), ranks);
}

Tensor Selection::of(const Tensor& x, const Tensor& fill) const {
  return filled(take_or_zero(x, places_), fill);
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
    indices.insert(indices.begin(), elementwise(Op::remainder, {rest, extent_of(x, axis)}));
    rest = elementwise(Op::divide, {rest, extent_of(x, axis)});
  }
  indices.insert(indices.begin(), rest);
  for (Tensor& index : indices) index = selection.filled(index, options.fill_value);
  return indices;
}

Tensors nonzero(const Tensor& x) { return nonzero(x, {}); }

}  // namespace turnout
