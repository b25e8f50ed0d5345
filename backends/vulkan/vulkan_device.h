#pragma once

#include "backends/device.h"

namespace turnout {

Target vulkan_target(int multiprocessors = 64);

namespace vulkan {

/// Real GPUs come before software drivers.
std::vector<DeviceInfo> list();
std::shared_ptr<Device> open(unsigned index);

}  // namespace vulkan
}  // namespace turnout
