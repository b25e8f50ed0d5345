#pragma once

#include "backends/device.h"

namespace turnout::cuda {

std::vector<DeviceInfo> list();
std::shared_ptr<Device> open(unsigned index);

}  // namespace turnout::cuda
