#include "ir/rewrite.h"

namespace turnout {
namespace {

Values copy_nodes(GraphBuilder& builder, const Graph& source, const RewriteRule& rule) {
  for (const Requirement& requirement : source.requirements()) builder.graph().require(requirement);
  std::vector<Values> replaced;
  const auto find = [&](Value old) {
    const Values& results = replaced[old.node];
    return results.empty() ? Value{} : results[old.result];  // a rule may drop an unused node
  };
  for (Node node : source.nodes()) {
    for (Value& input : node.inputs) input = find(input);
    builder.set_name(node.name);
    std::optional<Values> results = rule(builder, node, static_cast<int>(replaced.size()));
    replaced.push_back(results ? std::move(*results) : add_node(builder.graph(), std::move(node)));
  }
  Values outputs;
  for (const Output& output : source.outputs()) outputs.push_back(find(output.value));
  return outputs;
}

}  // namespace

Graph rewrite(const Graph& source, const RewriteRule& rule,
              const std::function<Value(GraphBuilder&, Value)>& finish_output) {
  Graph graph;
  GraphBuilder builder(graph);
  const Values outputs = copy_nodes(builder, source, rule);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = source.outputs()[i].name;
    builder.set_name(name);
    graph.add_output(name, finish_output ? finish_output(builder, outputs[i]) : outputs[i]);
  }
  return graph;
}

Values add_node(Graph& graph, Node node) {
  Values results = {graph.add(std::move(node))};
  for (int32_t i = 1; i < std::ssize(graph.node(results[0]).types); ++i) {
    results.push_back({results[0].node, i});
  }
  return results;
}

Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments) {
  GraphBuilder builder(graph);
  auto next = arguments.begin();
  return copy_nodes(builder, callee, [&](GraphBuilder&, const Node& node, int) {
    return node.op == Op::input ? std::optional(Values{*next++}) : std::nullopt;
  });
}

}  // namespace turnout
