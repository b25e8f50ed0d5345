#include "planner/outline.h"

#include <cstring>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "passes/passes.h"
#include "planner/binder.h"

namespace turnout {
namespace {

bool is_control(const Node& node) { return info(node.op).op_class == OpClass::control; }

/// A weight becomes a zero that is broadcast to its shape, and says where the real one is stored.
Graph without_weights(const Graph& graph, const PlanDraft& draft) {
  const auto rule = [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
    if (is_control(node)) {
      return add_node(builder.graph(), with_subgraphs(node, [&](const Graph& inner) {
                        return without_weights(inner, draft);
                      }));
    }
    const auto stored = draft.stored.find(&graph.nodes()[position]);
    if (stored == draft.stored.end()) return std::nullopt;
    const TensorType type = node.type();
    const Array zero(type.dtype, Extents(type.shape.size(), 1));
    std::memset(zero.bytes().data(), 0, zero.bytes().size());
    const Value source =
        node.op == Op::constant ? Value{position} : graph.nodes()[position].inputs[0];
    builder.set_name(graph.node(view_base(graph, source)).name);
    const Value stand_in =
        builder.add(Op::broadcast, {builder.constant(zero)},
                    {{"stored", Shape{stored->second, panel_of(graph, {position})}}}, type);
    if (node.op == Op::constant) return Values{stand_in};
    node.inputs = {stand_in};
    return add_node(builder.graph(), std::move(node));
  };
  return eliminate_dead_code(rewrite(graph, rule));
}

Array unpack(const Bytes& packed, DType dtype, const Extents& extents, int64_t panel) {
  if (panel == 0) return {dtype, extents, packed};
  if (panel < 0 || extents.empty()) fail(ErrorCode::invalid_file, "a weight has no such panels");
  const int64_t columns = extents.back();
  const int64_t rows = element_count(Extents(extents.begin(), extents.end() - 1));
  const Array source(dtype, {ceil_divide(columns, panel).value(), rows, panel}, packed);
  Array dense(dtype, extents);
  const int64_t width = byte_width(dtype);
  const int together = kernels::panel_interleave(dtype);
  if (rows % together != 0) fail(ErrorCode::invalid_file, "a weight has no such panels");
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t start = ((column / panel * rows) + (row / together * together)) * panel;
      const int64_t position = start + (column % panel * together) + (row % together);
      std::memcpy(dense.bytes().data() + (((row * columns) + column) * width),
                  source.bytes().data() + (position * width), width);
    }
  }
  return dense;
}

Graph with_weights(const Graph& graph, const Plan& plan) {
  const auto rule = [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (is_control(node)) {
      return add_node(builder.graph(), with_subgraphs(node, [&](const Graph& inner) {
                        return with_weights(inner, plan);
                      }));
    }
    if (!node.attributes.contains("stored")) return std::nullopt;
    const Extents stored = node.attributes.integers("stored");
    if (stored.size() != 2 || stored[0] < 0 || stored[0] >= std::ssize(plan.constants))
      fail(ErrorCode::invalid_file, "{}: the plan lacks this weight", describe(node));
    return Values{builder.constant(unpack(plan.constants[stored[0]], node.type().dtype,
                                          evaluate(node.type().shape), stored[1]))};
  };
  return eliminate_dead_code(rewrite(graph, rule));
}

}  // namespace

std::string outline_of(const Graph& route, const PlanDraft& draft) {
  return print_graph(without_weights(route, draft));
}

std::vector<Graph> routes_in(const Plan& plan) {
  if (plan.outlines.empty()) fail(ErrorCode::invalid_argument, "the plan holds no graph");
  std::vector<Graph> routes;
  for (const Bytes& outline : plan.outlines)
    routes.push_back(with_weights(parse_graph(outline.text()), plan));
  return routes;
}

}  // namespace turnout
