// A value that differs between the members of the batch gains a first axis. The others stay as they
// are, and are computed once.
#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/rewrite.h"
#include "passes/distributed/collectives.h"
#include "passes/matrices.h"
#include "passes/passes.h"
#include "passes/transforms/control.h"
#include "passes/transforms/own_derivatives.h"
#include "passes/transforms/transforms.h"

namespace turnout {
namespace {

Shape prepend(const Size& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

class Batcher {
 public:
  explicit Batcher(Size batch) : batch_(std::move(batch)) {}

  bool is_batched(Value x) const { return batched_.contains(x); }
  Value mark(Value x) { return *batched_.insert(x).first; }

  Value with_batch(GraphBuilder& b, Value x) const {
    return is_batched(x) ? x : b.broadcast_to(x, prepend(batch_, b.shape(x)));
  }

  Value rule(GraphBuilder& b, const Node& node) const {
    if (node.op == Op::bind) {
      fail(ErrorCode::unsupported, "{} cannot be mapped over a batch", describe(node));
    }
    switch (node.op) {
      case Op::matmul: return matmul(b, node);
      case Op::conv:
      case Op::pool:
        return is_batched(node.inputs.back()) && node.op == Op::conv ? conv_by_groups(b, node)
                                                                     : over_images(b, node);
      case Op::attention:
      case Op::attention_gradient: return over_samples(b, node);
      case Op::gather: return indexed(b, node, 1);
      case Op::scatter: return indexed(b, node, 2);
      default: return shifted(b, node, node.inputs.size());
    }
  }

  /// A user's kernel knows nothing of a batch, so it runs once for each member.
  Value one_by_one(GraphBuilder& b, const Node& node) const {
    ForLoop loop{batch_};
    for (const Value x : node.inputs) (is_batched(x) ? loop.sequences : loop.fixed).push_back(x);
    return add_for(b, loop, [&](GraphBuilder& inner, const Values& in) {
      Node own = node;
      auto row = in.begin();
      auto fixed = row + std::ssize(loop.sequences);
      for (Value& x : own.inputs) x = is_batched(x) ? *row++ : *fixed++;
      return Values{inner.graph().add(std::move(own))};
    })[0];
  }

 private:
  /// The same operation one axis further on, with its first `count` operands batched.
  Value shifted(GraphBuilder& b, Node node, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) node.inputs[i] = with_batch(b, node.inputs[i]);
    node.attributes.change_axes([](int64_t& axis) { ++axis; });
    if (node.op == Op::permute) {
      Extents& axes = node.as<op::Permute>().axes;
      axes.insert(axes.begin(), 0);
    } else if (node.op == Op::slice) {
      const auto& [starts, steps] = node.as<op::Slice>();
      node.attributes = op::Slice{prepend(0, starts), prepend(1, steps)};
    } else if (node.op == Op::pad) {
      const auto& [before, after, value] = node.as<op::Pad>();
      node.attributes = op::Pad{prepend(0, before), prepend(0, after), value};
    }
    node.types[0].shape = prepend(batch_, node.type().shape);
    return b.graph().add(std::move(node));
  }

  Value matmul(GraphBuilder& b, const Node& node) const {
    Value right = node.inputs[1];
    if (is_batched(right)) {
      Shape shape = b.shape(right);
      shape.insert(shape.begin() + 1, node.type().rank() + 1 - std::ssize(shape), 1);
      right = b.reshape(right, shape);
    }
    return b.matmul(node.inputs[0], right);
  }

  /// The batch joins the operation's own batch of images.
  Value over_images(GraphBuilder& b, Node node) const {
    const Shape result = prepend(batch_, node.type().shape);
    node.inputs[0] = merge_axes(b, node.inputs[0], 0);
    return b.reshape(b.graph().add(std::move(node)), result);
  }

  Value over_samples(GraphBuilder& b, Node node) const {
    for (Value& input : node.inputs) input = merge_axes(b, with_batch(b, input), 0);
    const Shape result = prepend(batch_, node.type().shape);
    return b.reshape(b.graph().add(std::move(node)), result);
  }

  /// Each member has weights of its own, as each group does.
  Value conv_by_groups(GraphBuilder& b, Node node) const {
    Shape result = node.type().shape;
    const int64_t channels = std::ssize(result) - 1;
    result.insert(result.end() - 1, batch_);
    node.inputs[0] =
        merge_axes(b, b.move_axis(with_batch(b, node.inputs[0]), 0, channels), channels);
    node.inputs[1] = merge_axes(b, node.inputs[1], 0);
    return b.move_axis(b.reshape(b.graph().add(std::move(node)), result), channels, 0);
  }

  /// Where the indices differ between members, the member's number becomes one more index.
  Value indexed(GraphBuilder& b, Node node, std::ptrdiff_t first_index) const {
    const auto indices = node.inputs.begin() + first_index;
    if (std::none_of(indices, node.inputs.end(), [&](Value x) { return is_batched(x); }))
      return shifted(b, node, first_index);
    const int64_t axis = node.axis();
    for (Value& input : node.inputs) input = with_batch(b, input);
    for (Value& data : std::span(node.inputs).first(first_index)) data = b.move_axis(data, 0, axis);
    const Shape picks = b.shape(*indices);
    node.inputs.insert(
        indices,
        b.broadcast_to(b.reshape(b.iota(batch_), prepend(batch_, Shape(picks.size() - 1, 1))),
                       picks));
    return b.move_axis(b.graph().add(std::move(node)), axis, 0);
  }

  /// Joins `axis` and the next.
  static Value merge_axes(GraphBuilder& b, Value x, int64_t axis) {
    Shape shape = b.shape(x);
    shape[axis] *= shape[axis + 1];
    shape.erase(shape.begin() + axis + 1);
    return b.reshape(x, shape);
  }

  Size batch_;
  std::set<Value> batched_;
};

}  // namespace

Graph vmap(const Graph& function, const std::vector<int>& mapped, const Size& batch) {
  for (const int position : mapped) {
    if (position < 0 || position >= std::ssize(function.inputs())) {
      fail(ErrorCode::invalid_argument, "cannot map over input {} of {}", position,
           function.inputs().size());
    }
  }
  Batcher batcher(batch);
  const auto rule = [&](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    if (node.op == Op::input && std::ranges::count(mapped, std::ssize(b.graph().inputs())) != 0) {
      return Values{
          batcher.mark(b.input(node.name, {node.type().dtype, prepend(batch, node.type().shape)}))};
    }
    if (std::ranges::none_of(node.inputs, [&](Value x) { return batcher.is_batched(x); }))
      return std::nullopt;
    if (node.op == Op::solve || node.op == Op::triangular_solve)
      return Values{batcher.mark(
          add_solve(b, node.op, node.inputs[0], node.inputs[1], node.as<op::Matrix>()))};
    if (node.op == Op::custom) return Values{batcher.mark(batcher.one_by_one(b, node))};
    if (is_collective(node.op) || node.op == Op::shard)
      return Values{batcher.mark(map_among_ranks(b, node))};
    if (is_opaque(node.op) || node.op == Op::determinant) {
      Node batched = node;
      for (Value& input : batched.inputs) input = batcher.with_batch(b, input);
      Values results = add_node(b.graph(), std::move(batched));
      for (const Value result : results) batcher.mark(result);
      return results;
    }
    if (!is_control(node)) return Values{batcher.mark(batcher.rule(b, node))};
    std::vector<int> operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (batcher.is_batched(node.inputs[i])) operands.push_back(i);
    }
    Values results = node.op == Op::derivative ? map_rule(b, node, operands, batch)
                                               : map_control(b, node, operands, batch);
    for (const Value result : results) batcher.mark(result);
    return results;
  };
  return rewrite(unplan(function), rule,
                 [&](GraphBuilder& b, Value output) { return batcher.with_batch(b, output); });
}

}  // namespace turnout
