// The transforms of `derivative`, which gives its first operands again, but with a rule of its own
// for their derivatives.
#pragma once

#include "passes/transforms/control.h"

namespace turnout {

/// The transpose of `rule`, which takes `fixed` and then the inputs that it is linear in. Gives the
/// cotangents of those, for `cotangents` of some of its outputs.
Values apply_transpose(GraphBuilder& b, const Graph& rule, const Values& fixed,
                       const Changes& cotangents);

/// Whether a derivative passes between operand `i` and the results.
bool is_differentiated(const Node& node, std::size_t i);

/// The tangents of the results.
Changes push_through_rule(GraphBuilder& b, const Node& node, const Changes& tangents);

/// The cotangents of the operands at `wanted`. If the rule computes the results again, it waits for
/// the cotangents and for `earlier`.
Changes pull_through_rule(GraphBuilder& b, const Node& node, const Changes& cotangents,
                          const std::vector<int>& wanted, const Values& earlier);

/// As `map_control`.
Values map_rule(GraphBuilder& b, Node node, const std::vector<int>& mapped, const Size& batch);

}  // namespace turnout
