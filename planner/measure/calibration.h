#pragma once

#include <filesystem>

#include "backends/device.h"

namespace turnout {

/// Measures the rates of `device` at leisure, and stores them in place of earlier ones.
Rates calibrate(const Device& device, const std::filesystem::path& cache_folder);

/// The stored rates of `device` at its number of threads. If there are none it measures them
/// quickly. All who share the folder get the same answer, even if they ask at once.
Rates calibrated_rates(const Device& device, const std::filesystem::path& cache_folder);

}  // namespace turnout
