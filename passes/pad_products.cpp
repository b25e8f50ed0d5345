#include "passes/pad_products.h"

#include "ir/rewrite.h"
#include "passes/pad_axis.h"

namespace turnout {
namespace {

constexpr int64_t vector = 8;

/// Pads the axis as it lies in memory, so that a transposed operand is not also turned.
Value in_whole_vectors(GraphBuilder& b, Value x, int64_t axis) {
  if (const Node node = b.graph().node(x); node.op == Op::permute)
    return b.permute(in_whole_vectors(b, node.inputs[0], node.axes()[axis]), node.axes());
  const Size size = b.shape(x)[axis];
  return pad_axis(b, x, axis, 0, round_up(size, vector) - size);
}

}  // namespace

bool has_broken_vectors(const Graph& graph, const Node& node) {
  constexpr int64_t fewest = 64;
  if (node.op != Op::matmul) return false;
  const auto& [dtype, right] = graph.type(node.inputs[1]);
  const Shape sizes(right.end() - 2, right.end());
  const Shape& result = node.type().shape;
  return is_half(dtype) && graph.type(node.inputs[0]).dtype == dtype && is_static(sizes) &&
         !(sizes[0].divisible_by(vector) && sizes[1].divisible_by(vector)) &&
         typical_value(element_count(std::span(result).first(result.size() - 1))) >= fewest;
}

Graph pad_products(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Node node, int) -> std::optional<Values> {
    if (!has_broken_vectors(b.graph(), node)) return std::nullopt;
    const Size columns = node.type().shape.back();
    auto& operands = node.inputs;
    const int64_t last = b.rank(operands[1]) - 1;
    operands = {in_whole_vectors(b, operands[0], b.rank(operands[0]) - 1),
                in_whole_vectors(b, in_whole_vectors(b, operands[1], last - 1), last)};
    const Value product = b.graph().add(std::move(node));
    if (b.shape(product).back() == columns) return Values{product};
    return Values{b.slice(product, b.rank(product) - 1, 0, columns)};
  });
}

}  // namespace turnout
