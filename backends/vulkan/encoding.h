#pragma once

#include "backends/vulkan/objects.h"
#include "backends/vulkan/submissions.h"

namespace turnout::vulkan {

/// A pool with nothing recorded, which becomes a spare one afterwards.
class BorrowedPool {
 public:
  explicit BorrowedPool(Connection& connection) : connection_(connection) {
    constexpr std::string_view action = "prepare to record commands";
    if (const std::scoped_lock lock(connection.pools_mutex); !connection.spare_pools.empty())
      own_.splice(own_.end(), connection.spare_pools, connection.spare_pools.begin());
    if (!own_.empty()) {
      connection.check(api().vkResetCommandPool(connection.handle, own_.front().pool.handle, 0),
                       action);
      return;
    }
    CommandPool& made = own_.emplace_back(connection.handle);
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = connection.adapter.queue_family};
    connection.check(made.pool.create(api().vkCreateCommandPool, pool), action);
  }
  BorrowedPool(const BorrowedPool&) = delete;
  BorrowedPool& operator=(const BorrowedPool&) = delete;
  ~BorrowedPool() {
    constexpr std::size_t most_spares = 32;
    const std::scoped_lock lock(connection_.pools_mutex);
    if (connection_.spare_pools.size() < most_spares)
      connection_.spare_pools.splice(connection_.spare_pools.begin(), own_);
  }

  /// Buffers are asked for in the order of their numbers.
  VkCommandBuffer buffer(std::size_t number) {
    CommandPool& own = own_.front();
    if (number < own.buffers.size()) return own.buffers[number];
    const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                          own.pool.handle, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    VkCommandBuffer made = VK_NULL_HANDLE;
    connection_.check(api().vkAllocateCommandBuffers(connection_.handle, &one, &made),
                      "allocate a command buffer");
    return own.buffers.emplace_back(made);
  }

 private:
  Connection& connection_;
  std::list<CommandPool> own_;  // one, in a list so that giving it back cannot fail
};

/// Command buffers that are submitted in turn. They hold the addresses of the moment at which they
/// were made.
class Encoding {
 public:
  /// With `timers`, it notes in those when each command starts and when the last one ends.
  Encoding(Device& device, Connection& connection, const Waves& waves, VkQueryPool timers);

  /// Those of the next run.
  std::vector<VkCommandBuffer> buffers() const;
  void note_submitted() { filling_ = VK_NULL_HANDLE; }

 private:
  VkCommandBuffer begin();
  void end(VkCommandBuffer buffer) const;
  void stamp(uint32_t timer) const;
  void barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const;
  void copy(const Command& command) const;
  void dispatch(const Piece& piece);
  int64_t table_of(std::span<const int64_t> words);

  Device& device_;
  Connection& connection_;
  VkQueryPool timers_;
  std::vector<std::unique_ptr<Memory>> tables_;
  BorrowedPool pool_;
  std::size_t begun_ = 0;
  VkCommandBuffer filling_ = VK_NULL_HANDLE;  // writes the tables, before the first run
  std::vector<VkCommandBuffer> buffers_;
};

}  // namespace turnout::vulkan
