// The JSON that `explain`, `dump --format json` and the page share. docs/reference/inspection.md
// has its keys.
#pragma once

#include "tools/common/json.h"
#include "tools/inspect/inspection.h"

namespace turnout::tools {

/// What `node` computes and, if it is routed, where, with which kernel and why. `source` gives its
/// first operand, if it has one.
Json describe_node(const Inspection& inspection, const Stage& stage, const Node& node,
                   const Node* source);

/// The whole graph, with the types, attributes and operands of each node.
Json describe_stage(const Inspection& inspection, const Stage& stage);

/// The sizes, the route taken and the prediction for each route.
Json describe_routes(const Inspection& inspection);

/// The steps of the route taken, and when and where each buffer of its arenas lives.
Json describe_plan(const Inspection& inspection);

Json describe_fates(const Lineage& lineage);

}  // namespace turnout::tools
