#pragma once

#include "backends/device.h"
#include "backends/vulkan/objects.h"

namespace turnout::vulkan {

/// The device's one queue, since kernels on several take turns at a loss, with a timeline
/// semaphore.
class VulkanQueue final : public Queue {
 public:
  VulkanQueue(Device& device, Connection& connection);
  ~VulkanQueue() override { Awaited::wait_quietly(last()); }

  /// For a recording that is starting. Each buffer is a submission of its own. Returns their end.
  Event give(std::span<const VkCommandBuffer> buffers);

 private:
  int64_t progress(int64_t wanted, bool waits) override;
  void drain() noexcept override { api().vkQueueWaitIdle(handle_); }

  Connection& connection_;
  VkQueue handle_ = VK_NULL_HANDLE;
  Owned<VkSemaphore> semaphore_;
};

}  // namespace turnout::vulkan
