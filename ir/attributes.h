#pragma once

#include "ir/graph.h"

namespace turnout {

/// Throws if `node` has an attribute that its operation lacks. A misspelt optional one would
/// otherwise be ignored.
void check_attribute_names(const Node& node);

}  // namespace turnout
