#include "passes/narrow_products.h"

#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout {
namespace {

/// `x` before a cast widened it from bytes, under the same views.
std::optional<Value> before_widening(GraphBuilder& b, Value x) {
  Node node = b.graph().node(x);
  if (node.op == Op::cast) {
    const DType from = b.dtype(node.inputs[0]);
    const DType to = node.type().dtype;
    const bool is_exact =
        is_float8(from) ? is_float(to) : is_integer(from) && (to == DType::i16 || to == DType::i32);
    return byte_width(from) == 1 && is_exact ? std::optional(node.inputs[0]) : std::nullopt;
  }
  if (!is_view(node.op)) return std::nullopt;
  const std::optional<Value> source = before_widening(b, node.inputs[0]);
  if (!source) return std::nullopt;
  node.inputs = {*source};
  node.types[0].dtype = b.dtype(*source);
  return b.graph().add(std::move(node));
}

}  // namespace

Graph narrow_products(const Graph& graph, const TakesBytes& takes) {
  // One unit in the last place of bf16, or eight of f16, in those of f32.
  constexpr double hidden_by_rounding = 65536;
  return eliminate_dead_code(
      rewrite(graph, [&](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
        const DType dtype = node.op == Op::matmul ? node.type().dtype : DType::f64;
        if (dtype == DType::f64 || !b.shape(node.inputs[0]).back().divisible_by(16))
          return std::nullopt;
        const std::optional<Value> left = before_widening(b, node.inputs[0]);
        const std::optional<Value> right = b.dtype(node.inputs[1]) == DType::i8
                                               ? node.inputs[1]
                                               : before_widening(b, node.inputs[1]);
        if (!left || !right || (dtype != DType::i32 && !is_float(dtype))) return std::nullopt;
        op::Matmul attributes{.sum_bits = 32};
        if (is_half(dtype)) attributes.max_ulps = hidden_by_rounding;
        if (!takes(b.dtype(*left), b.dtype(*right), attributes.max_ulps)) return std::nullopt;
        return Values{b.cast(b.add(Op::matmul, {*left, *right}, attributes), dtype)};
      }));
}

}  // namespace turnout
