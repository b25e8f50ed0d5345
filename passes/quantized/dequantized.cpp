#include "passes/quantized/dequantized.h"

#include <algorithm>
#include <cmath>

#include "ir/constants.h"
#include "ir/rewrite.h"
#include "ir/views.h"
#include "passes/passes.h"
#include "passes/quantized/quantized.h"

namespace turnout {
namespace {

/// The numbers that a constant holds.
std::optional<std::vector<double>> numbers_in(const Graph& graph, Value value) {
  value = view_base(graph, value);
  if (graph.node(value).op != Op::constant) return std::nullopt;
  const Array& array = graph.node(value).as<op::Constant>().value;
  std::vector<double> numbers(array.size());
  for (int64_t i = 0; i < array.size(); ++i) numbers[i] = array.real(i);
  return numbers;
}

/// `node` is a product.
std::optional<Dequantized> parts_of(const Graph& graph, Node node) {
  if (node.type().dtype != DType::f32) return std::nullopt;
  Dequantized found{.scale = node.inputs[1], .zeros = {0}};
  node = graph.node(node.inputs[0]);
  if (node.op == Op::subtract) {
    found.zero = node.inputs[1];
    node = graph.node(node.inputs[0]);
  }
  if (node.op != Op::cast || !is_code(graph.type(node.inputs[0]).dtype)) return std::nullopt;
  found.codes = node.inputs[0];

  // Any product of two such scales and a sum is finite and normal.
  const auto is_ordinary = [](double scale) { return scale > 1e-18 && scale < 1e14; };
  const double lowest = graph.type(found.codes).dtype == DType::i8 ? -128 : 0;
  const auto is_a_code = [&](double x) {
    return x == std::clamp(std::round(x), lowest, lowest + 255);
  };
  const auto scales = numbers_in(graph, found.scale);
  const auto zeros = found.zero == Value{} ? found.zeros : numbers_in(graph, found.zero);
  if (!scales || !zeros || zeros->empty() || !std::ranges::all_of(*scales, is_ordinary) ||
      !std::ranges::all_of(*zeros, is_a_code))
    return std::nullopt;
  found.zeros = *zeros;
  return found;
}

template <typename Code>
Array expanded(const Graph& graph, const Dequantized& weights) {
  const Array codes = constant_array(graph, weights.codes);
  const Array scales = constant_array(graph, weights.scale);
  const Array zeros = weights.zero == Value{} ? Array() : constant_array(graph, weights.zero);
  Array result(DType::f32, codes.extents());
  const auto* code = reinterpret_cast<const Code*>(codes.bytes().data());
  const auto* scale = reinterpret_cast<const float*>(scales.bytes().data());
  auto* number = reinterpret_cast<float*>(result.bytes().data());
  const auto* zero =
      weights.zero == Value{} ? nullptr : reinterpret_cast<const float*>(zeros.bytes().data());
  for (int64_t i = 0, count = codes.size(); i < count; ++i)
    number[i] = (static_cast<float>(code[i]) - (zero ? zero[i] : 0)) * scale[i];
  return result;
}

}  // namespace

std::optional<Dequantized> as_dequantized(GraphBuilder& b, Value value) {
  Node node = b.graph().node(value);
  if (is_view(node.op)) {
    std::optional<Dequantized> inner = as_dequantized(b, node.inputs[0]);
    if (!inner) return std::nullopt;
    for (Value* part : {&inner->codes, &inner->scale, &inner->zero}) {
      if (*part == Value{}) continue;
      node.inputs = {*part};
      node.types[0].dtype = b.dtype(*part);
      *part = b.graph().add(node);
    }
    return inner;
  }
  return node.op == Op::multiply ? parts_of(b.graph(), std::move(node)) : std::nullopt;
}

Graph expand_weights(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, const Node& node, int) -> std::optional<Values> {
    const std::optional<Dequantized> weights =
        node.op == Op::multiply ? parts_of(b.graph(), node) : std::nullopt;
    if (!weights || !is_constant(b.graph(), weights->codes) ||
        !is_constant(b.graph(), weights->scale) ||
        element_count(node.type().shape) !=
            element_count(b.shape(view_base(b.graph(), weights->codes))) ||
        (weights->zero != Value{} && !is_constant(b.graph(), weights->zero)))
      return std::nullopt;
    const bool is_signed = b.dtype(weights->codes) == DType::i8;
    return Values{
        b.constant((is_signed ? expanded<int8_t> : expanded<uint8_t>)(b.graph(), *weights))};
  });
}

}  // namespace turnout
