#include "planner/plan/outline.h"

#include <cstring>

#include "base/required.h"
#include "ir/control.h"
#include "ir/planning.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/views.h"
#include "kernels/routine.h"
#include "passes/passes.h"
#include "planner/memory/packing.h"
#include "planner/selection/binder.h"

namespace turnout {
namespace {

Array zeros(DType dtype, const Extents& extents) {
  Array array(dtype, extents);
  std::memset(array.bytes().data(), 0, array.bytes().size());
  return array;
}

/// Blocks cannot be had one element at a time. Packed ones are a transposed matrix.
Value stand_in_for(GraphBuilder& b, TensorType type, int64_t source, kernels::Panels panels) {
  const auto stored = [&](Op op, Value x) {
    Node view{op, {x}, {}, {type}, b.name()};
    view.plan().stored = {source, panels.width, panels.together};
    return b.graph().add(std::move(view));
  };
  if (!is_quantized(type.dtype))
    return stored(Op::broadcast, b.constant(zeros(type.dtype, Extents(type.shape.size(), 1))));
  const int64_t block = info(type.dtype).block_elements;
  if (panels.width != 0) std::ranges::reverse(type.shape);
  const Value repeated = b.broadcast_to(b.constant(zeros(type.dtype, {block})),
                                        {floor_divide(element_count(type.shape), block), block});
  const Value rows = stored(Op::reshape, repeated);
  return panels.width == 0 ? rows : b.permute(rows, {1, 0});
}

/// `node` is a copy of `original`, with its operands in the new graph.
std::optional<Values> scheduled(GraphBuilder& builder, Node node, const Node& original,
                                const PlanDraft& draft) {
  const auto found = draft.schedules.find(&original);
  if (found == draft.schedules.end()) return std::nullopt;
  node.plan().schedule = found->second;
  return add_node(builder.graph(), std::move(node));
}

/// A weight becomes a zero that is broadcast to its shape, and says where the real one is stored.
Graph without_weights(const Graph& graph, const PlanDraft& draft) {
  const auto rule = [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
    if (is_control(node)) {
      return add_node(builder.graph(), with_subgraphs(node, [&](const Graph& inner) {
                        return without_weights(inner, draft);
                      }));
    }
    const auto stored = draft.stored.find(&graph.nodes()[position]);
    if (stored == draft.stored.end())
      return scheduled(builder, std::move(node), graph.nodes()[position], draft);

    const Value source =
        node.op == Op::constant ? Value{position} : graph.nodes()[position].inputs[0];
    builder.set_name(graph.node(view_base(graph, source)).name);
    const Value stand_in =
        stand_in_for(builder, node.type(), stored->second, panels_of(graph, {position}));
    if (node.op == Op::constant) return Values{stand_in};
    node.inputs = {stand_in};
    return add_node(builder.graph(), std::move(node));
  };
  return eliminate_dead_code(rewrite(graph, rule));
}

Graph with_weights(const Graph& graph, const Plan& plan) {
  const auto rule = [&](GraphBuilder& builder, const Node& node, int) -> std::optional<Values> {
    if (is_control(node)) {
      return add_node(builder.graph(), with_subgraphs(node, [&](const Graph& inner) {
                        return with_weights(inner, plan);
                      }));
    }
    if (!node.planning().stored) return std::nullopt;
    Extents stored = required(node.planning().stored);
    // A plan of version 1 leaves out how many steps lie side by side.
    if (stored.size() == 2) stored.push_back(node.type().dtype == DType::i8 ? 2 : 1);
    if (stored.size() != 3 || stored[0] < 0 || stored[0] >= std::ssize(plan.constants))
      fail(ErrorCode::invalid_file, "{}: the plan lacks this weight", describe(node));
    return Values{
        builder.constant(unpack_constant(plan.constants[stored[0]], node.type().dtype,
                                         evaluate(node.type().shape), {stored[1], stored[2]}))};
  };
  return eliminate_dead_code(rewrite(graph, rule));
}

}  // namespace

Graph with_schedules(const Graph& route, const PlanDraft& draft) {
  return rewrite(route,
                 [&](GraphBuilder& builder, Node node, int position) -> std::optional<Values> {
                   if (!is_control(node))
                     return scheduled(builder, std::move(node), route.nodes()[position], draft);
                   return add_node(builder.graph(), with_subgraphs(node, [&](const Graph& inner) {
                                     return with_schedules(inner, draft);
                                   }));
                 });
}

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
