#include "ir/attention.h"

#include "base/error.h"

namespace turnout {

Attention::Attention(const Graph& graph, const Node& node)
    : op::Attention(node.as<op::Attention>()),
      dtype(graph.type(node.inputs[query]).dtype),
      gives(op::Attention::logsumexp ? Result::logsumexp : Result::output),
      has_two_terms(node.op == Op::attention_gradient
                        ? graph.type(node.inputs[logsumexp]).rank() == 4
                        : op::Attention::logsumexp == 2) {
  const Shape& of_query = graph.type(node.inputs[query]).shape;
  const Shape& of_value = graph.type(node.inputs[value]).shape;
  if (!is_float(dtype) || of_query.size() != 4 || of_value.size() != 4) {
    fail(ErrorCode::invalid_graph,
         "expected floats of [samples, length, heads, width], found {} and {}",
         to_string(graph.type(node.inputs[query])), to_string(graph.type(node.inputs[value])));
  }
  if (!is_static({of_query[3], of_value[3]}) || of_query[3] == 0 || of_value[3] == 0)
    fail(ErrorCode::invalid_graph, "the widths must be fixed and not 0, found {} and {}",
         of_query[3], of_value[3]);
  const Size ratio = of_query[2] == of_value[2] ? 1 : floor_divide(of_query[2], of_value[2]);
  if (!ratio.is_constant() || ratio == 0 || ratio * of_value[2] != of_query[2])
    fail(ErrorCode::invalid_graph, "{} heads of queries cannot share {} of keys", of_query[2],
         of_value[2]);

  if (!std::isfinite(scale) || !std::isfinite(softcap) || softcap < 0 ||
      std::min(left, right) < -1 || std::max(left, right) > farthest) {
    fail(ErrorCode::invalid_graph,
         "a scale of {}, a cap of {} and a window of {} and {} are out of range", scale, softcap,
         left, right);
  }
  samples = of_query[0];
  queries = of_query[1];
  keys = of_value[1];
  shared_heads = of_value[2];
  group = ratio.value();
  width = of_query[3].value();
  value_width = of_value[3].value();
  if (node.op != Op::attention_gradient) return;
  const int64_t operand = of.value_or(-1);
  if (operand < query || operand > value)
    fail(ErrorCode::invalid_graph, "expected an attribute 'of' that is 0, 1 or 2");
  gives = static_cast<Result>(operand);
}

std::vector<Shape> Attention::operand_shapes() const {
  Shape of_sums = {samples, queries, heads()};
  if (has_two_terms) of_sums.emplace_back(2);
  return {{samples, queries, heads(), width},
          {samples, keys, shared_heads, width},
          {samples, keys, shared_heads, value_width},
          {samples, heads(), queries, keys},
          {samples, heads()},
          {samples},
          {samples},
          {samples, queries, heads(), value_width},
          of_sums,
          {samples, queries, heads()}};
}

TensorType Attention::result_type() const {
  if (gives == Result::logsumexp) return {compute_type(dtype), operand_shapes()[logsumexp]};
  return {dtype, operand_shapes()[is_gradient() ? static_cast<int>(gives) : int{cotangent}]};
}

bool Attention::is_tiled() const {
  return dtype != DType::f64 && std::max(width, value_width) <= widest_tile;
}

bool is_companion(const Node& node, const Node& main) {
  if (!is_attention(node.op) || node.op != main.op || node.inputs != main.inputs) return false;
  op::Attention own = node.as<op::Attention>();
  const bool follows = node.op == Op::attention
                           ? std::exchange(own.logsumexp, {}).has_value()
                           : std::exchange(own.of, Attention::key) != Attention::key;
  return follows && main.attributes == own;
}

}  // namespace turnout
