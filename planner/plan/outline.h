// A stored plan keeps the routed graphs that it was made from, so that the tools can open it. They
// refer to the plan's packed weights, which are thus stored once.
#pragma once

#include "planner/plan/plan_builder.h"

namespace turnout {

/// The text of `route`, which `draft` was made from.
std::string outline_of(const Graph& route, const PlanDraft& draft);
/// One of the routes of `draft`, with the schedules that its kernels were given.
Graph with_schedules(const Graph& route, const PlanDraft& draft);

/// The routed graphs of a stored plan, with their weights.
std::vector<Graph> routes_in(const Plan& plan);

}  // namespace turnout
