#pragma once

#include "lazy/plan_cache.h"

namespace turnout::lazy {

/// Runs the cached plan of `trace`. Unless it may fail half-way, its results may take over the
/// arrays that `donated` marks.
std::vector<DeviceArray> run_trace(const Trace& trace, Inputs inputs, std::vector<bool> donated,
                                   Allocator& place, const Settings* settings);

}  // namespace turnout::lazy
