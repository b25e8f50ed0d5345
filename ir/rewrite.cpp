#include "ir/rewrite.h"

#include "base/cancellation.h"

namespace turnout {
namespace {

Values copy_nodes(GraphBuilder& builder, const Graph& source, const RewriteRule& rule) {
  for (const Requirement& requirement : source.requirements()) builder.graph().require(requirement);
  Graph& graph = builder.graph();
  int followed = 0;  // the nodes before the first change are shared, and keep their places
  std::vector<Values> replaced;  // for each of the others
  const auto find = [&](Value old) {
    if (old.node < followed) return old;
    const Values& results = replaced[old.node - followed];
    return results.empty() ? Value{} : results[old.result];  // a rule may drop an unused node
  };
  for (int position = 0; position < std::ssize(source.nodes()); ++position) {
    if (position % 64 == 63) stop_if_cancelled();
    const Node& old = source.nodes()[position];
    builder.set_name(old.name);
    if (replaced.empty() && graph.is_start_of(source, position)) {
      if (std::optional<Values> results = rule(builder, old, position)) {
        replaced.push_back(std::move(*results));
      } else if (graph.is_start_of(source, position)) {
        graph.follow(source);
        ++followed;
      } else {
        replaced.push_back(add_node(graph, old));
      }
      continue;
    }
    Node node = old;
    for (Value& input : node.inputs) input = find(input);
    std::optional<Values> results = rule(builder, node, position);
    replaced.push_back(results ? std::move(*results) : add_node(graph, std::move(node)));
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
  graph.share_nodes();
  return graph;
}

Values results_of(const Graph& graph, int32_t position) {
  Values results;
  for (int32_t i = 0; i < std::ssize(graph.nodes()[position].types); ++i)
    results.push_back({position, i});
  return results;
}

Values add_node(Graph& graph, Node node) {
  return results_of(graph, graph.add(std::move(node)).node);
}

Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments) {
  GraphBuilder builder(graph);
  auto next = arguments.begin();
  return copy_nodes(builder, callee, [&](GraphBuilder&, const Node& node, int) {
    return node.op == Op::input ? std::optional(Values{*next++}) : std::nullopt;
  });
}

}  // namespace turnout
