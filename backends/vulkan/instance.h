#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#include <mutex>

#include "backends/device.h"
#include "backends/shared_library.h"

namespace turnout::vulkan {

// clang-format off
#define TURNOUT_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) \
  X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatchBase) X(vkCmdPipelineBarrier) \
  X(vkCmdPushConstants) X(vkCmdResetQueryPool) X(vkCmdUpdateBuffer) X(vkCmdWriteTimestamp) \
  X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDevice) \
  X(vkCreateInstance) X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateSemaphore) \
  X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDevice) \
  X(vkDestroyInstance) X(vkDestroyPipeline) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) \
  X(vkDestroySemaphore) X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
  X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeMemory) \
  X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
  X(vkGetInstanceProcAddr) X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties) \
  X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkGetQueryPoolResults) X(vkGetSemaphoreCounterValue) X(vkMapMemory) X(vkQueueSubmit) \
  X(vkQueueWaitIdle) X(vkResetCommandPool) X(vkWaitSemaphores)
// clang-format on

struct Api {
  SharedLibrary library{"libvulkan.so.1"};
#define TURNOUT_DECLARE(name) PFN_##name name = library[#name];
  TURNOUT_VULKAN_FUNCTIONS(TURNOUT_DECLARE)
#undef TURNOUT_DECLARE
};

const Api& api();

/// A driver may report subgroups of 32 threads and fill only 8 of them, unless a pipeline asks.
struct Subgroups {
  uint32_t size = 0;
  bool can_be_full = false;
  /// Where the size varies and a pipeline can fix it, the most subgroups in such a group.
  uint32_t most_of_fixed_size = 0;
};

/// A physical device that has what the kernels need.
struct Adapter {
  VkPhysicalDevice handle;
  uint32_t queue_family;
  DeviceInfo info;
  Target target;
  double nanoseconds_a_tick;
  uint32_t timestamp_bits;  // 0 where the queue has no timer
  uint32_t max_blocks;      // that are allocated at once
  uint32_t max_grid_height;
  uint32_t max_shared_bytes;
  Subgroups subgroups;
  /// The widths of the floats whose rounding a kernel must set along with that of f16.
  std::vector<uint32_t> round_with_halves;
};

class Instance {
 public:
  Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  /// Throws if there is none.
  std::vector<Adapter> adapters() const;
  /// Throws if `result` is a failure, or if a validation layer has reported an error.
  void check(VkResult result, std::string_view action) const;

 private:
  static VkBool32 on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                             VkDebugUtilsMessageTypeFlagsEXT type,
                             const VkDebugUtilsMessengerCallbackDataEXT* data, void* self);

  VkInstance handle_ = VK_NULL_HANDLE;
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
  mutable Mutex mutex_;
  mutable std::string validation_error_;
};

}  // namespace turnout::vulkan
