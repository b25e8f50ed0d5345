#pragma once

#include "backends/device.h"

namespace turnout::vulkan {

/// Real GPUs come before software drivers.
std::vector<DeviceInfo> list();
std::shared_ptr<Device> open(unsigned index);

}  // namespace turnout::vulkan
