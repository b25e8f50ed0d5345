#pragma once

#include "executor/plan.h"

namespace turnout {

/// Decides which arena buffers lie above which. It packs them first-fit, the largest first, at
/// typical sizes, and keeps the order that results. That order is safe at every size.
std::vector<Plan::Placement> plan_memory(const Plan& plan);

}  // namespace turnout
