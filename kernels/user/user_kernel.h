// Kernels that come from a user's file. They pass through the planner as sources of another kind,
// and so are numbered, cached and saved like the generated ones.
#pragma once

#include "contracts/contract.h"
#include "kernels/routine.h"

namespace turnout::kernels {

/// The one launch of a contract's own kernel, for a group of `inputs` inputs and one output.
Routine user_routine(const Contract& contract, const Facts& facts, int inputs);

/// The code that a device loads for the source of any launch, generated or not.
std::string build_kernel(const std::string& source, const Target& target);

/// `source` for people to read: MLIR as it is, and for a user's kernel a comment.
std::string listing_of(const std::string& source);

}  // namespace turnout::kernels
