// Collectives as users know them, spelled in those of ir/collectives.h, and their rules for the
// transforms.
#pragma once

#include "ir/builder.h"

namespace turnout {

/// The `magnitude` of a collective on so many bytes. Small counts have the same, and so one plan.
int64_t magnitude_of(int64_t bytes);

/// Adds one collective to a graph.
class Exchange {
 public:
  /// `x` is the operand as the user knows it, and `action` says what is done with it. `common` has
  /// the other attributes.
  Exchange(GraphBuilder& builder, op::Collective common, std::string_view action, Value x);

  /// `combine` is add, multiply, minimum or maximum. Half types are summed in f32.
  Value all_reduce(Value x, Op combine) const;
  /// The ranks' tensors, one after another along `axis`.
  Value all_gather(Value x, int64_t axis) const;
  /// The ranks must divide the size of `axis`.
  Value reduce_scatter(Value x, int64_t axis) const;
  /// The ranks must divide the size of `split_axis`.
  Value all_to_all(Value x, int64_t split_axis, int64_t concat_axis) const;
  Value broadcast(Value x) const;

 private:
  Value call(Op op, Value x) const { return b_.add(op, {x}, attributes_); }
  /// Between a tensor and its pieces along `axis`, which have a new first axis.
  Value cut(Value x, int64_t axis) const;
  Value join(Value pieces, int64_t axis) const;

  GraphBuilder& b_;
  op::Collective attributes_;
};

/// `x` with zeros up to `size` along `axis`.
Value padded_to(GraphBuilder& b, Value x, int64_t axis, const Size& size);

/// Of a collective or a `shard`. The function that is differentiated is the sum of all ranks' own.
Value transpose_among_ranks(GraphBuilder& b, Node node, Value cotangent);
/// The same operation on an operand that has gained a first axis.
Value map_among_ranks(GraphBuilder& b, Node node);

}  // namespace turnout
