#pragma once

#include <functional>
#include <optional>

#include "executor/plan.h"

namespace turnout {

/// The form of a kernel that runs a batch, if it has one.
using BatchedCode = std::function<std::optional<int>(int)>;

/// The same work in batches, for steps of which none waits for another.
std::vector<Plan::Step> in_batches(std::span<const Plan::Step> steps,
                                   const BatchedCode& batched_code);

/// Puts the steps in an order that hands work to each device as seldom and as early as it can.
/// Steps that run the same kernel and do not depend on each other become a batch, which costs one
/// launch. Nothing moves into, out of, or across a branch or a loop.
std::vector<Plan::Step> order_steps(const Plan& plan, const BatchedCode& batched_code);

}  // namespace turnout
