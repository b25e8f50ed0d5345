#include "formats/onnx/assumptions.h"

#include <algorithm>

#include "base/error.h"
#include "executor/draws.h"
#include "ir/constants.h"
#include "ir/reference.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace turnout::onnx {
namespace {

std::optional<Size> truth_from_sizes(const Graph& graph, Value value, int depth) {
  if (const std::optional<Shape> known = known_sizes(graph, value)) return known->front();
  const Node& node = graph.node(view_base(graph, value));
  if (!is_scalar(node.op) || element_count(node.type().shape) != 1 || depth > 8)
    return std::nullopt;
  Shape operands;
  for (const Value input : node.inputs) {
    const std::optional<Size> operand = truth_from_sizes(graph, input, depth + 1);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  const Size& a = operands.front();
  const Size& b = operands.back();
  const auto is_nonzero = [](const Size& size) { return is_positive(max(size, -size)); };
  switch (node.op) {
    case Op::equal: return 1 - is_nonzero(a - b);
    case Op::less: return is_positive(b - a);
    case Op::less_equal: return 1 - is_positive(a - b);
    case Op::logical_not: return 1 - a;
    case Op::logical_and: return min(a, b);
    case Op::logical_or: return max(a, b);
    case Op::cast:
      return node.type().dtype == DType::boolean ? std::optional(is_nonzero(a)) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Size truth_of(GraphBuilder& builder, Value condition) {
  condition = builder.reshape(condition, {});
  const std::optional<Size> known = truth_from_sizes(builder.graph(), condition, 0);
  return known ? *known : builder.read_sizes(condition)[0];
}

const NamedArrays& Assumptions::examples(std::string_view what) const {
  if (!examples_)
    fail(ErrorCode::needs_inputs, "{} must be known when compiling: give example inputs", what);
  return *examples_;
}

Extents Assumptions::settle(GraphBuilder& builder, Value value, std::string_view what) {
  if (element_count(builder.shape(value)) == 0) return {};
  if (const std::optional<Shape> known = known_sizes(builder.graph(), value);
      known && is_static(*known))
    return evaluate(*known);
  if (&builder.graph() != &graph_)
    fail(ErrorCode::needs_inputs, "{} must be known when compiling, but lies in a branch or a loop",
         what);

  const NamedArrays& arrays = examples(what);
  Graph probe = graph_;
  probe.add_output("", value);
  const std::vector<Port> ports = probe.input_ports();
  const Array found = evaluate_graph(
      eliminate_dead_code(probe),
      with_draws(ports, order_inputs(without_draws(ports), arrays), {.entropy = 0}))[0];
  const std::string message =
      fmt::format("the model was compiled for another value of {} than {{}}", what);
  const auto require = [&](const Size& size, int64_t number) {
    builder.graph().require({size - number, message, {size}});
  };
  const Shape shape = builder.shape(value);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    require(shape[axis], found.extents()[axis]);
  value = builder.reshape(value, to_shape(found.extents()));
  const bool is_condition = found.dtype() == DType::boolean && found.size() == 1;
  const Shape sizes = is_condition ? Shape{truth_of(builder, value)} : builder.read_sizes(value);
  Extents numbers;
  for (const Size& size : sizes)
    require(size, numbers.emplace_back(found.integer(std::ssize(numbers))));
  note(fmt::format("{} = {}", what, fmt::join(numbers, " ")));
  return numbers;
}

}  // namespace turnout::onnx
