#pragma once

#include "ir/graph.h"

namespace turnout {

/// Nodes that one routine computes. A view, pad or trivial source may be in several groups.
struct FusionGroup {
  int root;                  // its last node, where the group takes its place in the order
  std::vector<int> members;  // in descending order
  std::vector<int> outputs;  // the root first
  int contraction = -1;
};

std::vector<FusionGroup> find_fusion_groups(const Graph& graph);

}  // namespace turnout
