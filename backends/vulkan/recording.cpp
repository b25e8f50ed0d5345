#include "backends/vulkan/recording.h"

#include <thread>

#include "backends/vulkan/memory.h"
#include "backends/vulkan/submissions.h"
#include "base/stopwatch.h"

namespace turnout::vulkan {
namespace {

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
      connection.check(api().vkResetFences(connection.handle, 1, &fence()), action);
      return;
    }
    CommandPool& made = own_.emplace_back(connection.handle);
    const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    connection.check(made.fence.create(api().vkCreateFence, fence), action);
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

  const VkFence& fence() const { return own_.front().fence.handle; }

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

/// Command buffers that are submitted in turn on each run.
class VulkanRecording : public Recording {
 public:
  VulkanRecording(Device& device, Connection& connection, std::span<const Command> commands)
      : device_(device),
        connection_(connection),
        pool_(connection),
        timers_(connection_.handle, api().vkDestroyQueryPool) {
    constexpr std::string_view action = "record commands";
    if (!commands.empty() && commands[0].is_timed) create_timers(commands.size() + 1);

    // A barrier names only the stages on its two sides: a wider one drains more of the GPU.
    VkPipelineStageFlags unfinished = kernels | transfers;
    for (const Submission& submission : split_into_submissions(commands, device.target().limits)) {
      if (!buffers_.empty()) connection_.check(api().vkEndCommandBuffer(buffers_.back()), action);
      buffers_.push_back(pool_.buffer(buffers_.size()));
      const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
      connection_.check(api().vkBeginCommandBuffer(buffers_.back(), &begin), action);
      for (const Piece& piece : submission) {
        if (piece.command->waits && piece.first == 0) {
          VkPipelineStageFlags next = stage_of(*piece.command);
          for (const Command* beside = piece.command + 1;
               beside != std::to_address(commands.end()) && !beside->waits; ++beside)
            next |= stage_of(*beside);
          barrier(std::exchange(unfinished, next), next);
        }
        if (piece.first == 0) stamp(piece.command - commands.data());
        if (piece.command->kind == CommandKind::copy) {
          copy(*piece.command);
        } else {
          dispatch(piece);
        }
      }
    }
    stamp(commands.size());
    barrier(kernels | transfers, VK_PIPELINE_STAGE_HOST_BIT);
    connection_.check(api().vkEndCommandBuffer(buffers_.back()), action);
  }

  void start() override {
    const std::scoped_lock lock(connection_.queue_mutex);
    try {
      for (const VkCommandBuffer& buffer : buffers_) submit(buffer);
    } catch (...) {
      // Nobody waits for a run that fails to start, yet some of it may be using its memory.
      api().vkQueueWaitIdle(connection_.queue);
      api().vkResetFences(connection_.handle, 1, &pool_.fence());
      throw;
    }
  }

  void wait() override {
    constexpr std::string_view action = "run commands";
    // Waking from a wait takes as long as a small model does, and in a virtual machine at times
    // 15 ms. So it polls, with naps once those no longer count.
    const double polling_ms = device_.info().software ? 0 : 1000;
    for (const Stopwatch clock; clock.milliseconds() < polling_ms;) {
      if (api().vkGetFenceStatus(connection_.handle, pool_.fence()) != VK_NOT_READY) break;
      if (clock.milliseconds() > 10) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    VkResult result = VK_TIMEOUT;  // a driver may shorten the longest wait
    while (result == VK_TIMEOUT)
      result = api().vkWaitForFences(connection_.handle, 1, &pool_.fence(), VK_TRUE, UINT64_MAX);
    if (result == VK_SUCCESS) result = api().vkResetFences(connection_.handle, 1, &pool_.fence());
    connection_.check(result, action);
  }

  std::vector<double> stamps() override {
    if (timer_count_ == 0) return {};
    std::vector<uint64_t> ticks(timer_count_);
    connection_.check(
        api().vkGetQueryPoolResults(timers_.device, timers_.handle, 0, timer_count_,
                                    ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read the timers");
    const Adapter& adapter = connection_.adapter;
    const uint64_t valid = UINT64_MAX >> (64 - adapter.timestamp_bits);
    std::vector<double> microseconds;
    for (const uint64_t tick : ticks)
      microseconds.push_back(static_cast<double>((tick - ticks[0]) & valid) *
                             adapter.nanoseconds_a_tick / 1e3);
    return microseconds;
  }

 private:
  static constexpr VkPipelineStageFlags kernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  static constexpr VkPipelineStageFlags transfers = VK_PIPELINE_STAGE_TRANSFER_BIT;

  static VkPipelineStageFlags stage_of(const Command& command) {
    if (command.kind == CommandKind::library) {
      fail(ErrorCode::unsupported, "Vulkan has no library function '{}'", command.function);
    }
    return command.kind == CommandKind::copy ? transfers : kernels;
  }

  void submit(const VkCommandBuffer& buffer) const {
    const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &buffer};
    connection_.check(
        api().vkQueueSubmit(connection_.queue, 1, &batch,
                            &buffer == &buffers_.back() ? pool_.fence() : VK_NULL_HANDLE),
        "run commands");
  }

  void create_timers(uint32_t count) {
    if (connection_.adapter.timestamp_bits == 0)
      fail(ErrorCode::unsupported, "{} has no timer", device_.info().name);
    const VkQueryPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = count};
    connection_.check(timers_.create(api().vkCreateQueryPool, pool), "create timers");
    timer_count_ = count;
  }

  /// Notes when all commands so far have ended.
  void stamp(uint32_t timer) const {
    if (timer_count_ == 0) return;
    if (timer == 0) api().vkCmdResetQueryPool(buffers_.back(), timers_.handle, 0, timer_count_);
    api().vkCmdWriteTimestamp(buffers_.back(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timers_.handle,
                              timer);
  }

  void barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const {
    // Each further kind of access may have a cache of its own to flush.
    const auto writes = [](VkPipelineStageFlags stages) -> VkAccessFlags {
      return ((stages & kernels) != 0 ? VK_ACCESS_SHADER_WRITE_BIT : 0) |
             ((stages & transfers) != 0 ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
    };
    const VkAccessFlags reads =
        ((after & kernels) != 0 ? VK_ACCESS_SHADER_READ_BIT : 0) |
        ((after & transfers) != 0 ? VK_ACCESS_TRANSFER_READ_BIT : 0) |
        ((after & VK_PIPELINE_STAGE_HOST_BIT) != 0 ? VK_ACCESS_HOST_READ_BIT : 0);
    const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes(before),
                                 reads | writes(after)};

    api().vkCmdPipelineBarrier(buffers_.back(), before, after, 0, 1, &memory, 0, nullptr, 0,
                               nullptr);
  }

  void copy(const Command& command) const {
    const auto& source = static_cast<const VulkanMemory&>(*command.arguments[0].memory);
    const auto& destination = static_cast<const VulkanMemory&>(*command.arguments[1].memory);
    const auto number = [&](int i, int64_t base) {
      return static_cast<VkDeviceSize>(base + command.arguments[i].value);
    };
    const VkBufferCopy region{number(0, source.offset), number(1, destination.offset),
                              number(2, 0)};
    if (region.size == 0) return;  // which Vulkan forbids
    api().vkCmdCopyBuffer(buffers_.back(), source.buffer, destination.buffer, 1, &region);
  }

  void dispatch(const Piece& piece) {
    const Command& command = *piece.command;
    std::vector<int64_t> words;
    for (const Word& word : command.arguments) words.push_back(word.resolve());
    PushConstants pushed{};
    std::copy_n(words.begin(), std::min<int64_t>(std::ssize(words), abi::pushed_arguments),
                pushed.begin());
    if (words.size() > abi::pushed_arguments) {
      const std::span<const std::byte> rest =
          std::as_bytes(std::span(words).subspan(abi::pushed_arguments));
      tables_.push_back(device_.allocate(std::ssize(rest), Access::device_only));
      device_.upload(*tables_.back(), 0,
                     Bytes::copy_of({reinterpret_cast<const char*>(rest.data()), rest.size()}));
      pushed.back() = tables_.back()->address;
    }
    api().vkCmdBindPipeline(buffers_.back(), VK_PIPELINE_BIND_POINT_COMPUTE,
                            static_cast<const VulkanModule*>(command.module)->pipeline.handle);
    api().vkCmdPushConstants(buffers_.back(), connection_.layout.handle,
                             VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof pushed, pushed.data());
    const abi::Grid grid = abi::fold_grid(command.tasks, device_.target().limits.max_groups);
    if (grid.height > connection_.adapter.max_grid_height) {
      fail(ErrorCode::unsupported, "a kernel needs {} groups, but {} launches at most {} by {}",
           command.tasks, device_.info().name, device_.target().limits.max_groups,
           connection_.adapter.max_grid_height);
    }
    if (grid.height > 1) {
      api().vkCmdDispatchBase(buffers_.back(), 0, piece.first, 0, grid.width, piece.count, 1);
    } else {
      api().vkCmdDispatchBase(buffers_.back(), piece.first, 0, 0, piece.count, 1, 1);
    }
  }

  Device& device_;
  Connection& connection_;
  std::vector<std::unique_ptr<Memory>> tables_;
  BorrowedPool pool_;
  Owned<VkQueryPool> timers_;
  uint32_t timer_count_ = 0;
  std::vector<VkCommandBuffer> buffers_;
};

}  // namespace

std::unique_ptr<Recording> make_recording(Device& device, Connection& connection,
                                          std::span<const Command> commands) {
  return std::make_unique<VulkanRecording>(device, connection, commands);
}

}  // namespace turnout::vulkan
