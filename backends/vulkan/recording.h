#pragma once

#include "backends/vulkan/objects.h"

namespace turnout::vulkan {

/// `connection` is that of `device`.
std::unique_ptr<Recording> make_recording(Device& device, Connection& connection,
                                          std::span<const Command> commands);

}  // namespace turnout::vulkan
