#pragma once

#include <functional>

#include "executor/plan.h"

namespace turnout {

/// The form of a kernel that runs a batch, if it has one.
using BatchedCode = std::function<std::optional<int>(int)>;

/// Joins steps that run the same kernel and do not depend on each other into batches, which cost
/// one launch each. `batched_code` gives the code that reads its arguments from a table. Nothing
/// moves into, out of, or across a branch or a loop.
std::vector<Plan::Step> batch_steps(const Plan& plan, const BatchedCode& batched_code);

}  // namespace turnout
