#pragma once

// The transforms of `if`, `while` and `for`. Each builds the same operation around its transformed
// subgraphs.

#include <map>

#include "ir/builder.h"

namespace turnout {

/// Tangents or cotangents by the position of their operand or result. None means zero.
using Changes = std::map<std::size_t, Value>;

/// The tangents of the float results.
Changes push_through_control(GraphBuilder& b, const Node& node, const Changes& tangents);

/// Makes each `for` also give the carry that each pass began with, after its own results.
Graph record_carries(const Graph& graph);

/// The cotangents of the operands at `wanted`. The subgraphs run again, so nothing is kept from the
/// first time.
Changes pull_through_branches(GraphBuilder& b, const Node& node, const Changes& cotangents,
                              const std::vector<int>& wanted);
/// The same for a loop, which must have recorded its carries. The cotangents of the fixed operands
/// are instead added to `sums`, as by `vjp_into_sums`.
Changes pull_through_loop(GraphBuilder& b, const Node& node, const Values& results,
                          const Changes& cotangents, const std::vector<int>& wanted, Changes& sums);

/// As `vjp`, with a last input for each of `summed`: a sum in its compute type, and conjugated. It
/// gives those sums with the cotangents added, after the cotangents of `wrt`.
Graph vjp_into_sums(const Graph& function, std::vector<int> wrt, const std::vector<int>& summed);

/// `node` over a batch. The operands at `mapped` have it as their first axis, and so do all
/// results.
Values map_control(GraphBuilder& b, const Node& node, const std::vector<int>& mapped,
                   const Size& batch);

}  // namespace turnout
