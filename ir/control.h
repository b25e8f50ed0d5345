#pragma once

// Builds the operations that hold subgraphs. A subgraph sees only what is passed to it.

#include <functional>
#include <span>

#include "ir/builder.h"

namespace turnout {

inline bool is_control(const Node& node) { return info(node.op).op_class == OpClass::control; }

using BuildBody = std::function<Values(GraphBuilder& builder, const Values& inputs)>;

std::vector<TensorType> types_of(const Graph& graph, std::span<const Value> values);
Subgraph make_subgraph(const std::vector<TensorType>& inputs, const BuildBody& build);
/// `node` with what `change` makes of each of its subgraphs.
Node with_subgraphs(Node node, const std::function<Graph(const Graph&)>& change);

/// The lists, one after the other.
Values joined(std::initializer_list<std::span<const Value>> lists);

/// `value` with exactly `type`, whose sizes may be the same but spelled otherwise. An error names
/// `what`.
Value conform(GraphBuilder& builder, Value value, const TensorType& type, std::string_view what);

/// Both branches take `operands`.
Values add_if(GraphBuilder& builder, Value condition, const Values& operands, const BuildBody& then,
              const BuildBody& otherwise);

/// `condition` and `body` take the state, then `fixed`. The body gives the next state.
Values add_while(GraphBuilder& builder, const Values& state, const Values& fixed,
                 const BuildBody& condition, const BuildBody& body);

/// The operands of a `for`.
struct ForLoop {
  Size count;
  Values carry, sequences, fixed;
  bool reverse = false;

  static ForLoop of(const Node& node);
};

/// `body` takes the carry, a row of each sequence, then `fixed`. It gives the next carry, then a
/// row of each further result.
Values add_for(GraphBuilder& builder, const ForLoop& loop, const BuildBody& body);

}  // namespace turnout
