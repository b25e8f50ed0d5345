#pragma once

#include <functional>

#include "ir/builder.h"

namespace turnout {

/// Given a node of the old graph at `position`, with its inputs already in the new one, returns the
/// values that replace its results. Returning nothing keeps the node as it is.
using RewriteRule =
    std::function<std::optional<Values>(GraphBuilder& builder, const Node& node, int position)>;

/// Builds a new graph from `source`, node by node. New nodes take the name of the one they replace.
/// Nothing is copied until a node changes, so a rule should not add again a node that it keeps.
/// `finish_output`, if given, may replace the value of each output.
Graph rewrite(const Graph& source, const RewriteRule& rule,
              const std::function<Value(GraphBuilder&, Value)>& finish_output = {});

Values results_of(const Graph& graph, int32_t position);

/// Adds `node`, and returns all its results.
Values add_node(Graph& graph, Node node);

/// Adds the nodes of `callee` to `graph` with `arguments` for its inputs, and returns its outputs.
Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments);

}  // namespace turnout
