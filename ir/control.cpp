#include "ir/control.h"

#include "base/error.h"
#include "ir/rewrite.h"

namespace turnout {
namespace {

/// Gives the first of `values` these `types`.
Values conform(GraphBuilder& b, Values values, std::span<const TensorType> types,
               std::string_view what) {
  if (values.size() < types.size()) {
    fail(ErrorCode::invalid_argument, "{}: expected {} tensors, found {}", what, types.size(),
         values.size());
  }
  for (std::size_t i = 0; i < types.size(); ++i)
    values[i] = conform(b, values[i], types[i], fmt::format("tensor {} of {}", i, what));
  return values;
}

/// A subgraph whose results are exactly `results`.
Subgraph giving(const std::vector<TensorType>& inputs, const BuildBody& build,
                const std::vector<TensorType>& results, std::string_view what) {
  return make_subgraph(inputs, [&](GraphBuilder& b, const Values& in) {
    const Values given = build(b, in);
    if (given.size() > results.size()) {
      fail(ErrorCode::invalid_argument, "{}: expected {} tensors, found {}", what, results.size(),
           given.size());
    }
    return conform(b, given, results, what);
  });
}

}  // namespace

std::vector<TensorType> types_of(const Graph& graph, std::span<const Value> values) {
  std::vector<TensorType> types;
  for (const Value value : values) types.push_back(graph.type(value));
  return types;
}

Subgraph make_subgraph(const std::vector<TensorType>& inputs, const BuildBody& build) {
  auto graph = std::make_shared<Graph>();
  GraphBuilder builder(*graph);
  for (const TensorType& type : inputs) builder.input(std::to_string(graph->inputs().size()), type);
  for (const Value output : build(builder, Values(graph->inputs()))) graph->add_output("", output);
  return graph;
}

Node with_subgraphs(Node node, const std::function<Graph(const Graph&)>& change) {
  node.attributes.change_subgraphs(
      [&](Subgraph& graph) { graph = std::make_shared<const Graph>(change(*graph)); });
  return node;
}

Values joined(std::initializer_list<std::span<const Value>> lists) {
  Values all;
  for (const auto list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Value conform(GraphBuilder& builder, Value value, const TensorType& type, std::string_view what) {
  const TensorType found = builder.graph().type(value);
  const std::string mismatch =
      fmt::format("expected {} to be {}, found {}", what, to_string(type), to_string(found));
  if (found.dtype != type.dtype || found.rank() != type.rank())
    throw Error(ErrorCode::invalid_graph, mismatch);
  for (int64_t axis = 0; axis < found.rank(); ++axis)
    builder.graph().require({found.shape[axis] - type.shape[axis], mismatch});
  return builder.reshape(value, type.shape);
}

Values add_if(GraphBuilder& builder, Value condition, const Values& operands, const BuildBody& then,
              const BuildBody& otherwise) {
  const std::vector<TensorType> types = types_of(builder.graph(), operands);
  const Subgraph first = make_subgraph(types, then);
  std::vector<TensorType> results;
  for (const Port& port : first->output_ports()) results.push_back(port.type);
  return add_node(
      builder.graph(),
      {Op::if_else,
       joined({{&condition, 1}, operands}),
       op::If{.else_ = giving(types, otherwise, results, "the second branch"), .then = first},
       {},
       builder.name()});
}

Values add_while(GraphBuilder& builder, const Values& state, const Values& fixed,
                 const BuildBody& condition, const BuildBody& body) {
  const Values operands = joined({state, fixed});
  const std::vector<TensorType> types = types_of(builder.graph(), operands);
  const Subgraph goes_on = giving(types, condition, {{DType::boolean, {}}}, "the condition");
  const Subgraph next = giving(types, body, types_of(builder.graph(), state), "the next state");
  return add_node(builder.graph(),
                  {Op::while_loop, operands, op::While{next, goes_on}, {}, builder.name()});
}

ForLoop ForLoop::of(const Node& node) {
  const auto& loop = node.as<op::For>();
  const auto sequences = node.inputs.begin() + loop.carried;
  const auto fixed = sequences + loop.sliced;
  return {loop.count,
          {node.inputs.begin(), sequences},
          {sequences, fixed},
          {fixed, node.inputs.end()},
          loop.reverse};
}

Values add_for(GraphBuilder& builder, const ForLoop& loop, const BuildBody& body) {
  const Values operands = joined({loop.carry, loop.sequences, loop.fixed});
  std::vector<TensorType> types = types_of(builder.graph(), operands);
  for (TensorType& row : std::span(types).subspan(loop.carry.size(), loop.sequences.size())) {
    if (row.rank() > 0) row.shape.erase(row.shape.begin());
  }
  const auto checked = [&](GraphBuilder& b, const Values& in) {
    return conform(b, body(b, in), std::span(types).first(loop.carry.size()), "the next carry");
  };
  op::For attributes{make_subgraph(types, checked), loop.count, std::ssize(loop.carry),
                     std::ssize(loop.sequences), loop.reverse};
  return add_node(builder.graph(),
                  {Op::for_loop, operands, std::move(attributes), {}, builder.name()});
}

}  // namespace turnout
