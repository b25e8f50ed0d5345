#include "backends/device.h"

#include <charconv>

#include "backends/abi.h"
#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "backends/vulkan/vulkan_device.h"

namespace turnout {

std::unique_ptr<Memory> Device::allocate(int64_t bytes, Access access) {
  bytes = std::max(bytes, abi::buffer_alignment);
  std::unique_ptr<Memory> memory = allocate_block(bytes, access);
  memory->size = bytes;
  memory->serial = ++allocations_;
  allocated_bytes_ += bytes;
  return memory;
}

std::vector<DeviceInfo> list_devices(Backend backend) {
  if (backend == Backend::cpu) return {cpu::open({}, 0)->info()};
  return backend == Backend::vulkan ? vulkan::list() : cuda::list();
}

std::shared_ptr<Device> open_device(std::string_view name, int threads) {
  return with_context(fmt::format("device '{}'", name), [&] {
    const std::size_t colon = name.find(':');
    const Backend backend = parse_backend(name.substr(0, colon));
    const std::string_view detail = colon == std::string_view::npos ? "" : name.substr(colon + 1);
    if (backend == Backend::cpu) return cpu::open(detail, threads);

    unsigned index = 0;
    const auto [end, error] = std::from_chars(detail.begin(), detail.end(), index);
    if (colon != std::string_view::npos && (error != std::errc() || end != detail.end())) {
      fail(ErrorCode::invalid_argument, "expected a device number after the colon");
    }
    return backend == Backend::vulkan ? vulkan::open(index) : cuda::open(index);
  });
}

}  // namespace turnout
