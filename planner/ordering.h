#pragma once

#include <functional>

#include "executor/plan.h"

namespace turnout {

/// Puts the steps in an order that hands work to each device as seldom and as early as it can.
/// Steps that run the same kernel and do not depend on each other become a batch, which costs one
/// launch. `batched_code` gives the code that reads its arguments from a table. Nothing moves into,
/// out of, or across a branch or a loop.
std::vector<Plan::Step> order_steps(const Plan& plan,
                                    const std::function<int(int code)>& batched_code);

}  // namespace turnout
