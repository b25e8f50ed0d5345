#pragma once

#include "backends/vulkan/objects.h"

namespace turnout::vulkan {

/// `connection` is that of `device`.
std::unique_ptr<Recording> record(Device& device, Connection& connection,
                                  std::vector<Command> commands);

}  // namespace turnout::vulkan
