#pragma once

#include "backends/device.h"

namespace turnout::cpu {

/// An empty `architecture` means the best that this processor has.
std::shared_ptr<Device> open(std::string_view architecture, int threads);

}  // namespace turnout::cpu
