#pragma once

#include <filesystem>

#include "executor/plan.h"

namespace turnout {

/// Writes plans of one model for different architectures, the most demanding first. They share
/// whatever kernels and constants are equal. The same plans always give the same bytes.
void save_plans(std::span<const Plan> plans, const std::filesystem::path& path);

/// Validates all of the file. It holds at least one plan.
std::vector<Plan> load_plans(const std::filesystem::path& path, bool mmap = false);
/// The same from the content of a file.
std::vector<Plan> read_plans(const Bytes& file);

}  // namespace turnout
