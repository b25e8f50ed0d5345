#pragma once

#include "executor/plan.h"

namespace turnout {

/// Gives a plan that was read from a file of version 1 the launch data of version 2. The plan need
/// not be valid.
void migrate_from_version_1(Plan& plan);

}  // namespace turnout
