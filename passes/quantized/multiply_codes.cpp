// It runs before constants are folded, which would expand the weights.
#include <algorithm>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/quantized/dequantized.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

/// Up to here, no sum of products of two differences of codes overflows.
constexpr int64_t most_terms = 1 << 15;

/// What `parameter` of a right operand has for each output, if it is the same along the depth.
std::optional<Value> per_output(GraphBuilder& b, Op op, Value parameter) {
  const std::optional<StridedView> view = strided_view(b.graph(), parameter);
  const Shape shape = b.shape(parameter);
  if (!view || (op == Op::matmul && shape.size() != 2)) return std::nullopt;
  for (int64_t axis = op == Op::conv ? 1 : 0; axis + 1 < std::ssize(shape); ++axis) {
    if (view->strides[axis] != 0 && shape[axis] != 1) return std::nullopt;
    parameter = b.slice(parameter, axis, 0, 1);
  }
  return b.reshape(parameter, {element_count(b.shape(parameter))});
}

Value multiply(GraphBuilder& b, const Node& node, Value left, Value right) {
  return node.op == Op::conv ? b.integer_conv(left, right, node.sliding())
                             : b.integer_matmul(left, right);
}

/// For each output, the sum of the elements of `left` that it reads.
Value sums_of_inputs(GraphBuilder& b, const Node& node, Value left, Shape right) {
  const Size outputs = std::exchange(right.back(), 1);
  const Value sums = multiply(b, node, left, b.full({DType::i8, right}, 1));
  Shape spread = b.shape(sums);
  spread.emplace_back(1);
  const Value each = b.reshape(sums, spread);
  spread.back() = outputs;
  return b.reshape(b.broadcast_to(each, spread), node.type().shape);
}

std::optional<Value> in_codes(GraphBuilder& b, const Node& node) {
  const std::optional<Dequantized> x = as_dequantized(b, node.inputs[0]);
  const std::optional<Dequantized> w = x ? as_dequantized(b, node.inputs[1]) : std::nullopt;
  if (!x || !w || x->zeros.size() != 1) return std::nullopt;
  const Shape shape = b.shape(w->codes);
  if (!is_static(shape) || element_count(shape) == 0) return std::nullopt;
  const Size outputs = node.op == Op::conv ? shape.front() * shape.back() : shape.back();
  const std::optional<Array> x_scale = splat(b.graph(), x->scale);
  const std::optional<Value> w_scale = per_output(b, node.op, w->scale);
  const std::optional<Value> w_zero =
      w->zero == Value{} ? b.scalar(DType::f32, 0) : per_output(b, node.op, w->zero);
  if (!x_scale || !w_scale || !w_zero ||
      element_count(shape).value() > most_terms * outputs.value())
    return std::nullopt;

  const Value left = b.apply(Op::subtract, b.cast(x->codes, DType::i16), x->zeros[0]);
  const double shift = b.dtype(w->codes) == DType::u8 ? 128 : 0;
  const Value right = shift == 0 ? w->codes
                                 : b.add(Op::bitcast, {b.apply(Op::bitwise_xor, w->codes, 128)}, {},
                                         {{DType::i8, shape}});
  Value sums = multiply(b, node, left, right);
  if (std::ranges::count(w->zeros, shift) != std::ssize(w->zeros)) {
    const Value zero = b.cast(b.apply(Op::subtract, *w_zero, shift), DType::i32);
    sums = b.apply(Op::subtract,
                   {sums, b.apply(Op::multiply, {sums_of_inputs(b, node, left, shape), zero})});
  }
  const Value scale = b.apply(Op::multiply, *w_scale, x_scale->real(0));
  return b.apply(Op::multiply, {b.cast(sums, DType::f32), scale});
}

/// A table then stays in codes, and only what is picked from it is dequantized.
std::optional<Value> gather_codes(GraphBuilder& b, Node node) {
  const std::optional<Dequantized> table = as_dequantized(b, node.inputs[0]);
  const std::optional<Array> scale = table ? splat(b.graph(), table->scale) : std::nullopt;
  if (!table || !scale || table->zeros.size() != 1) return std::nullopt;
  node.inputs[0] = table->codes;
  node.types[0].dtype = b.dtype(table->codes);
  const Value codes = b.cast(b.graph().add(std::move(node)), DType::f32);
  return b.apply(Op::multiply, b.apply(Op::subtract, codes, table->zeros[0]), scale->real(0));
}

}  // namespace

Graph multiply_codes(const Graph& graph) {
  // A right operand that changes would be packed on each run, which takes what integers gain.
  std::vector<bool> is_fixed;
  for (const Node& node : graph.nodes()) {
    is_fixed.push_back(node.op != Op::input && std::ranges::all_of(node.inputs, [&](Value input) {
                         return is_fixed[input.node];
                       }));
  }
  return rewrite(graph,
                 [&](GraphBuilder& b, const Node& node, int position) -> std::optional<Values> {
                   std::optional<Value> result;
                   if (is_contraction(node.op) && is_fixed[graph.nodes()[position].inputs[1].node])
                     result = in_codes(b, node);
                   if (node.op == Op::gather) result = gather_codes(b, node);
                   return result ? std::optional(Values{*result}) : std::nullopt;
                 });
}

}  // namespace turnout
