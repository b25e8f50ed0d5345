#pragma once

#include "executor/plan.h"

namespace turnout {

/// Throws unless the sizes meet each requirement. The message ends with the inputs that gave them.
void check_requirements(const Plan& plan, std::span<const Requirement> requirements,
                        const SymbolValues& symbols);

}  // namespace turnout
