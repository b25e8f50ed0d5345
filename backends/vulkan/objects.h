// The Vulkan objects that a device and its recordings share, each with its owner.
#pragma once

#include <array>
#include <list>
#include <mutex>

#include "backends/abi.h"
#include "backends/inheritance.h"
#include "backends/vulkan/instance.h"

namespace turnout::vulkan {

using PushConstants = std::array<int64_t, abi::pushed_arguments + 1>;

/// Owns an object of a device.
template <typename Handle>
struct Owned {
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);
  Owned(VkDevice device, Destroy destroy) : device(device), destroy(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != VK_NULL_HANDLE && !is_inherited(Backend::vulkan))
      destroy(device, handle, nullptr);
  }

  /// A call that fails leaves its output undefined, so that is not kept.
  template <typename Create, typename Settings>
  VkResult create(Create make, const Settings& settings) {
    const VkResult result = make(device, &settings, nullptr, &handle);
    if (result < 0) handle = VK_NULL_HANDLE;
    return result;
  }

  VkDevice device;
  Destroy destroy;
  Handle handle = VK_NULL_HANDLE;
};

struct OwnedDevice {
  OwnedDevice() = default;
  OwnedDevice(const OwnedDevice&) = delete;
  OwnedDevice& operator=(const OwnedDevice&) = delete;
  ~OwnedDevice() {
    if (!is_inherited(Backend::vulkan)) api().vkDestroyDevice(handle, nullptr);
  }
  operator VkDevice() const { return handle; }

  VkDevice handle = VK_NULL_HANDLE;
};

struct VulkanModule : Module {
  explicit VulkanModule(VkDevice device) : pipeline(device, api().vkDestroyPipeline) {}
  Owned<VkPipeline> pipeline;
};

/// What one recording needs for itself.
struct CommandPool {
  explicit CommandPool(VkDevice device) : pool(device, api().vkDestroyCommandPool) {}
  Owned<VkCommandPool> pool;
  std::vector<VkCommandBuffer> buffers;
};

/// An open device.
struct Connection {
  void check(VkResult result, std::string_view action) const { instance.check(result, action); }

  Instance instance;
  Adapter adapter;
  OwnedDevice handle;
  Owned<VkPipelineLayout> layout{VK_NULL_HANDLE, api().vkDestroyPipelineLayout};
  /// Making a pool takes far longer than the transfer that it may be for.
  std::list<CommandPool> spare_pools;
  Mutex pools_mutex;
};

}  // namespace turnout::vulkan
