// The counts behind `statistics()` and `telemetry()`.
#pragma once

#include "executor/program.h"

namespace turnout::lazy {

void count_compilation();
void count_run(int64_t launches);
/// Those that no plan makes.
void count_transfers(int64_t to_device, int64_t to_host);

/// From now on `program` counts as lazy work.
void enroll(const Program& program);
/// Keeps the counts of a program that is about to be freed.
void retire(const Program& program);

}  // namespace turnout::lazy
