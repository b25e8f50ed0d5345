#include "backends/vulkan/queue.h"

#include <thread>

#include "base/stopwatch.h"

namespace turnout::vulkan {
namespace {

constexpr std::string_view running = "run commands";

}  // namespace

VulkanQueue::VulkanQueue(Device& device, Connection& connection)
    : Queue(device),
      connection_(connection),
      semaphore_(connection.handle, api().vkDestroySemaphore) {
  api().vkGetDeviceQueue(connection.handle, connection.adapter.queue_family, 0, &handle_);
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo settings{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  connection.check(semaphore_.create(api().vkCreateSemaphore, settings), "create a semaphore");
}

Event VulkanQueue::give(std::span<const VkCommandBuffer> buffers) {
  const Event end{this, given_ + 1};
  const auto position = static_cast<uint64_t>(end.position);
  const VkTimelineSemaphoreSubmitInfo values{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &position};
  for (const VkCommandBuffer& buffer : buffers) {
    const bool is_last = &buffer == &buffers.back();
    const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .pNext = is_last ? &values : nullptr,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &buffer,
                             .signalSemaphoreCount = is_last ? 1U : 0U,
                             .pSignalSemaphores = &semaphore_.handle};
    connection_.check(api().vkQueueSubmit(handle_, 1, &batch, VK_NULL_HANDLE), running);
  }
  return end;
}

int64_t VulkanQueue::progress(int64_t wanted, bool waits) {
  refuse_if_inherited(Backend::vulkan);
  const auto ask = [&] {
    uint64_t reached = 0;
    connection_.check(
        api().vkGetSemaphoreCounterValue(connection_.handle, semaphore_.handle, &reached), running);
    return static_cast<int64_t>(reached);
  };
  if (!waits) return ask();
  // Waking from a wait takes as long as a small model does, and in a virtual machine at times
  // 15 ms. So it polls, with naps once those no longer count.
  const double polling_ms = device_.info().software ? 0 : 1000;
  for (const Stopwatch clock; clock.milliseconds() < polling_ms;) {
    if (const int64_t reached = ask(); reached >= wanted) return reached;
    if (clock.milliseconds() > 10) std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  const auto position = static_cast<uint64_t>(wanted);
  const VkSemaphoreWaitInfo wait{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore_.handle,
                                 .pValues = &position};
  VkResult result = VK_TIMEOUT;  // a driver may shorten the longest wait
  while (result == VK_TIMEOUT)
    result = api().vkWaitSemaphores(connection_.handle, &wait, UINT64_MAX);
  connection_.check(result, running);
  return wanted;
}

}  // namespace turnout::vulkan
