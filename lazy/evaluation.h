#pragma once

#include "lazy/plan_cache.h"

namespace turnout::lazy {

/// Where an evaluation returns only once the work is done. Elsewhere it is queued.
enum class Waiting : std::uint8_t { everywhere, on_the_cpu, nowhere };

/// Gives each of `tensors` a value. It does not wait for those that have one.
void evaluate(const Tensors& tensors, Waiting waiting);

/// Runs the cached plan of `trace`. Unless it may fail half-way, its results may take over the
/// arrays that `donated` marks.
std::vector<DeviceArray> run_trace(const Trace& trace, Inputs inputs, std::vector<bool> donated,
                                   Allocator& place, const Settings* settings, bool waits);

}  // namespace turnout::lazy
