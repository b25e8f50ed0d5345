#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace turnout::tools {

/// A node of a graph, or of a branch or loop in it. Positions count in the flat list.
struct FlatNode {
  const Node* node;
  /// An input of a subgraph has the operand that it stands for.
  Values inputs;
  /// For a branch or a loop, the outputs of its subgraphs, which come before it.
  Values results;
  bool is_constant = false;  // or a view or layout of one
  int within = -1;           // the branch or loop
  std::string_view role;     // which of its subgraphs
};

struct FlatGraph {
  std::vector<FlatNode> nodes;
  std::vector<Output> outputs;
};

/// Fused nodes stay whole. The result points into `graph`.
FlatGraph flatten(const Graph& graph);

/// Whether a group that holds it is planned around it.
bool settles_kind(Op op);
/// The member that gives a fused group its kind, or else its last one.
const Node& main_member(const Node& fused);
/// Of a fused group, that of its main member.
std::string_view operation_of(const Node& node);

}  // namespace turnout::tools
