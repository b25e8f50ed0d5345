// Inference-time batch norm is x * scale + shift with a constant for each channel, so
// (contraction(x, w) + bias) * scale + shift becomes contraction(x, w * scale) + one bias.
#include <algorithm>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "passes/channels.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// contraction(x, weights * scale) + bias, not yet added to the graph.
struct Affine {
  Value contraction;
  Channels scale, bias;
};

Value build(GraphBuilder& builder, const Affine& affine) {
  Node node = builder.graph().node(affine.contraction);
  const Array weights = constant_array(builder.graph(), node.inputs[1]);
  const DType dtype = weights.dtype();
  const int64_t columns = weights.extents().back();
  const int64_t group_size = weights.size() / (node.op == Op::conv ? weights.extents().front() : 1);
  Array scaled(dtype, weights.extents());
  for (int64_t i = 0, count = weights.size(); i < count; ++i) {
    scaled.set_real(i, weights.real(i) * affine.scale[(i / group_size * columns) + (i % columns)]);
  }
  node.inputs[1] = builder.constant(scaled);
  const Value bias =
      builder.constant(Array::of_reals(dtype, {std::ssize(affine.bias)}, affine.bias));
  return builder.apply(Op::add, {builder.graph().add(std::move(node)), bias});
}

}  // namespace

Graph fold_batch_norm(const Graph& graph) {
  // First find the chains, in which each value has one use, so that weights are scaled once.
  const std::vector<int> uses = graph.use_counts();
  std::map<int, Affine> chains;  // by their last node
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    // A half type would round the scaled weights too coarsely.
    if (node.type().dtype != DType::f32 && node.type().dtype != DType::f64) continue;
    if (is_contraction(node.op) && is_constant(graph, node.inputs[1]) &&
        graph.type(node.inputs[1]).dtype == node.type().dtype &&
        (node.op == Op::conv || graph.type(node.inputs[1]).rank() == 2)) {
      const int64_t channels = node.type().shape.back().value();
      chains[i] = {Value{i}, Channels(channels, 1), Channels(channels, 0)};
    }
    for (int side = 0; side < 2 && (node.op == Op::add || node.op == Op::multiply); ++side) {
      const int previous = node.inputs[side].node;
      if (!chains.contains(previous) || uses[previous] != 1) continue;
      const std::optional<Channels> numbers = per_channel(graph, node.inputs[1 - side]);
      if (!numbers) continue;
      Affine& chain = chains[i] = std::move(chains.extract(previous).mapped());
      for (std::size_t channel = 0; channel < numbers->size(); ++channel) {
        const double number = (*numbers)[channel];
        chain.bias[channel] =
            node.op == Op::add ? chain.bias[channel] + number : chain.bias[channel] * number;
        if (node.op == Op::multiply) chain.scale[channel] *= number;
      }
    }
  }

  // One scale for all channels costs nothing in an epilogue, and is not worth a copy of the
  // weights.
  std::erase_if(chains, [](const auto& entry) {
    const Channels& scale = entry.second.scale;
    return std::ranges::adjacent_find(scale, std::not_equal_to<>()) == scale.end();
  });
  if (chains.empty()) return graph;
  std::map<int, Value> contractions;
  return rewrite(
      graph, [&](GraphBuilder& builder, const Node& node, int position) -> std::optional<Values> {
        if (is_contraction(node.op))
          return Values{contractions[position] = builder.graph().add(node)};
        if (!chains.contains(position)) return std::nullopt;
        Affine& chain = chains.at(position);
        chain.contraction = contractions.at(chain.contraction.node);
        return Values{build(builder, chain)};
      });
}

}  // namespace turnout
