#include "tools/inspect/flat_graph.h"

#include <span>

#include "ir/planning.h"

namespace turnout::tools {
namespace {

std::vector<Output> add_graph(const Graph& graph, std::span<const Value> operands,
                              std::vector<FlatNode>& nodes) {
  std::vector<int32_t> positions;
  const auto moved = [&](Value value) { return Value{positions[value.node], value.result}; };
  for (const Node& node : graph.nodes()) {
    FlatNode flat{&node};
    for (const Value input : node.inputs) flat.inputs.push_back(moved(input));
    if (node.op == Op::input && !operands.empty()) {
      flat.inputs = {operands.front()};
      operands = operands.subspan(1);
    }
    const bool rearranges =
        is_view(node.op) || (node.op == Op::contiguize && node.planning().kernel.empty());
    flat.is_constant = node.op == Op::constant || node.op == Op::sizes ||
                       (rearranges && nodes[flat.inputs[0].node].is_constant);

    const std::size_t first = nodes.size();
    for (const auto& [role, inner] : node.subgraphs()) {
      if (node.op == Op::fused) continue;
      std::size_t member = nodes.size();
      const auto passed = std::span(flat.inputs).last(inner.inputs().size());
      for (const Output& output : add_graph(inner, passed, nodes))
        flat.results.push_back(output.value);
      for (; member < nodes.size(); ++member) {
        if (nodes[member].within < 0) nodes[member].role = role;
      }
    }
    positions.push_back(static_cast<int32_t>(nodes.size()));
    for (FlatNode& member : std::span(nodes).subspan(first)) {
      if (member.within < 0) member.within = positions.back();
    }
    nodes.push_back(std::move(flat));
  }
  std::vector<Output> outputs = graph.outputs();
  for (Output& output : outputs) output.value = moved(output.value);
  return outputs;
}

}  // namespace

FlatGraph flatten(const Graph& graph) {
  FlatGraph flat;
  flat.outputs = add_graph(graph, {}, flat.nodes);
  return flat;
}

bool settles_kind(Op op) {
  return is_contraction(op) || is_attention(op) || is_opaque(op) || is_sequential(op) ||
         op == Op::reduce;
}

const Node& main_member(const Node& fused) {
  const Graph& body = fused.body();
  const Node* main = &body.node(body.outputs()[0].value);
  for (const Node& member : body.nodes()) {
    if (settles_kind(member.op)) main = &member;
  }
  return *main;
}

std::string_view operation_of(const Node& node) {
  return info(node.op == Op::fused ? main_member(node).op : node.op).name;
}

}  // namespace turnout::tools
