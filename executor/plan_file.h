#pragma once

#include <filesystem>

#include "executor/plan.h"

namespace turnout {

/// The format is in docs/plans.md. The same plan always gives the same bytes.
void save_plan(const Plan& plan, const std::filesystem::path& path);
/// Maps the file, and validates all of it.
Plan load_plan(const std::filesystem::path& path);

}  // namespace turnout
