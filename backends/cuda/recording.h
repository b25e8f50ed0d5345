#pragma once

#include "backends/cuda/driver.h"
#include "backends/device.h"

namespace turnout::cuda {

/// The libraries that `commands` call must be loaded.
std::unique_ptr<Recording> record(const Device& device, Handle context,
                                  std::vector<Command> commands);

}  // namespace turnout::cuda
