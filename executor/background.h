// The CPU's queue for whole runs: one thread, beside the caller's, which leads the threads that
// compute.
#pragma once

#include "executor/program.h"

namespace turnout {

/// As `Program::run` without `waits`, but work on the CPU is queued too. Short work that has its
/// inputs is done at once, and so is work with a branch or a loop on a value.
std::vector<DeviceArray> start(const std::shared_ptr<const Program>& program,
                               std::span<const DeviceArray> given, RunOptions options);

/// The end of all that has been queued for the CPU.
Event background_end();

}  // namespace turnout
