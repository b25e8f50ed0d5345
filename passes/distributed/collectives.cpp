#include "passes/distributed/collectives.h"

#include <fmt/ranges.h>

#include <bit>

#include "passes/pad_axis.h"

namespace turnout {
namespace {

/// MPI and NCCL have no sums of most narrow types, and would round those of half types often.
DType summed_as(DType dtype) {
  if (byte_width(dtype) >= 4) return dtype;
  return is_half(dtype) ? DType::f32 : (is_real(dtype) ? DType::i32 : dtype);
}

Value summed(GraphBuilder& b, Op op, Value x, const op::Collective& attributes) {
  const DType dtype = b.dtype(x);
  return b.narrow(b.add(op, {b.cast(x, summed_as(dtype))}, attributes), dtype);
}

}  // namespace

int64_t magnitude_of(int64_t bytes) {
  constexpr uint64_t least = 4095;
  return std::bit_width(static_cast<uint64_t>(bytes) | least);
}

Exchange::Exchange(GraphBuilder& builder, op::Collective common, std::string_view action, Value x)
    : b_(builder), attributes_(std::move(common)) {
  attributes_.shown = b_.shape(x);
  attributes_.label = fmt::format("{} of {}[{}]", action, b_.dtype(x),
                                  fmt::join(std::vector<std::string_view>(b_.rank(x), "{}"), ", "));
}

Value Exchange::cut(Value x, int64_t axis) const {
  Shape shape = b_.shape(x);
  shape[axis] = floor_divide(shape[axis], attributes_.ranks);
  shape.insert(shape.begin() + axis, attributes_.ranks);
  return b_.move_axis(b_.reshape(x, shape), axis, 0);
}

Value Exchange::join(Value pieces, int64_t axis) const {
  Shape shape = b_.shape(pieces);
  shape.erase(shape.begin());
  shape[axis] *= attributes_.ranks;
  return b_.reshape(b_.move_axis(pieces, 0, axis), shape);
}

Value Exchange::all_reduce(Value x, Op combine) const {
  if (combine == Op::add) return summed(b_, Op::all_reduce, x, attributes_);
  // The libraries leave open what NaN does in a minimum, so kernels combine: each rank a piece.
  const Shape shape = b_.shape(x);
  const Size count = element_count(shape);
  const Value flat = padded_to(b_, b_.reshape(x, {count}), 0, round_up(count, attributes_.ranks));
  const Value own = b_.reduce(combine, call(Op::all_to_all, cut(flat, 0)), {0});
  return b_.reshape(b_.slice(all_gather(b_.squeeze(own, {0}), 0), 0, 0, count), shape);
}

Value Exchange::all_gather(Value x, int64_t axis) const {
  return join(call(Op::all_gather, x), axis);
}

Value Exchange::reduce_scatter(Value x, int64_t axis) const {
  return summed(b_, Op::reduce_scatter, cut(x, axis), attributes_);
}

Value Exchange::all_to_all(Value x, int64_t split_axis, int64_t concat_axis) const {
  return join(call(Op::all_to_all, cut(x, split_axis)), concat_axis);
}

Value Exchange::broadcast(Value x) const { return call(Op::broadcast_from, x); }

Value padded_to(GraphBuilder& b, Value x, int64_t axis, const Size& size) {
  return pad_axis(b, x, axis, 0, size - b.shape(x)[axis]);
}

Value transpose_among_ranks(GraphBuilder& b, Node node, Value cotangent) {
  if (node.op == Op::shard) {
    using enum op::Becomes;
    op::Becomes& becomes = node.as<op::Shard>().becomes;
    if (becomes == split || becomes == whole) return cotangent;
    becomes = becomes == part ? assembled : part;
    return b.add(Op::shard, {cotangent}, node.attributes);
  }
  auto& own = node.as<op::Collective>();
  own.label.insert(0, "the gradient of ");
  if (node.op == Op::all_reduce) return summed(b, Op::all_reduce, cotangent, own);
  if (node.op == Op::all_gather) return summed(b, Op::reduce_scatter, cotangent, own);
  if (node.op == Op::reduce_scatter) return b.add(Op::all_gather, {cotangent}, own);
  if (node.op == Op::all_to_all) return b.add(Op::all_to_all, {cotangent}, own);
  // A graph does not know its rank, but rank i gets entry i of what all send.
  const Value rank = b.slice(b.add(Op::all_to_all, {b.iota(own.ranks)}, own), 0, 0, 1);
  const Value is_root = b.reshape(b.apply(Op::equal, rank, static_cast<double>(own.root)), {});
  return b.apply(Op::select, {is_root, summed(b, Op::all_reduce, cotangent, own),
                              b.scalar(b.dtype(cotangent), 0)});
}

Value map_among_ranks(GraphBuilder& b, Node node) {
  const Op op = node.op;
  node.attributes.change_axes([](int64_t& axis) { ++axis; });
  if (op == Op::reduce_scatter || op == Op::all_to_all)
    node.inputs[0] = b.move_axis(node.inputs[0], 0, 1);
  const Value result = b.graph().add(std::move(node));
  return op == Op::all_gather || op == Op::all_to_all ? b.move_axis(result, 1, 0) : result;
}

}  // namespace turnout
