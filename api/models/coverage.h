// For the table of operations in the docs.
#pragma once

#include <set>

#include "turnout/transforms.h"

namespace turnout {

/// For each of `targets`, the devices on which the planner computes `function` when that target is
/// asked for, or nothing if it cannot. No kernel is compiled, and no target need be present.
std::vector<std::optional<std::set<std::string>>> planned_devices(
    const Function& function, const Tensors& examples, const std::vector<std::string>& targets);

}  // namespace turnout
