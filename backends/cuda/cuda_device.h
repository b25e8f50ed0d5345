#pragma once

#include <array>

#include "backends/device.h"

namespace turnout {

constexpr std::array cuda_libraries = {"cublaslt", "cudnn", "cufft", "cusolver", "nccl"};
constexpr int oldest_capability = 50;
/// `capability` is 90 for sm_90.
Target cuda_target(int capability, int multiprocessors = 108);

namespace cuda {

std::vector<DeviceInfo> list();
std::shared_ptr<Device> open(unsigned index);

}  // namespace cuda
}  // namespace turnout
