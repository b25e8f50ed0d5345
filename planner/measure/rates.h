#pragma once

#include "backends/device.h"

namespace turnout {

enum class Effort : std::uint8_t { quick, thorough };

/// Times small graphs on `device`, through the executor, so that the rates include all that a run
/// pays. It does not use the kernel cache.
Rates measure_rates(const std::shared_ptr<Device>& device, Effort effort);

}  // namespace turnout
