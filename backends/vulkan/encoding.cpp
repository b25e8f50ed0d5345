#include "backends/vulkan/encoding.h"

#include "backends/vulkan/memory.h"

namespace turnout::vulkan {
namespace {

constexpr std::string_view action = "record commands";
constexpr VkPipelineStageFlags kernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags transfers = VK_PIPELINE_STAGE_TRANSFER_BIT;

VkPipelineStageFlags stage_of(const Command& command) {
  if (command.kind == CommandKind::library) {
    fail(ErrorCode::unsupported, "Vulkan has no library function '{}'", command.function);
  }
  return command.kind == CommandKind::copy ? transfers : kernels;
}

}  // namespace

Encoding::Encoding(Device& device, Connection& connection, const Waves& waves, VkQueryPool timers)
    : device_(device), connection_(connection), timers_(timers), pool_(connection) {
  const auto& [commands, numbers] = waves;
  // A barrier names only the stages on its two sides: a wider one drains more of the GPU.
  VkPipelineStageFlags unfinished = kernels | transfers;
  for (const Submission& submission : split_into_submissions(commands, device.target().limits)) {
    if (!buffers_.empty()) end(buffers_.back());
    buffers_.push_back(begin());
    if (timers && buffers_.size() == 1)
      api().vkCmdResetQueryPool(buffers_[0], timers, 0, commands.size() + 1);
    for (const Piece& piece : submission) {
      const auto own = static_cast<std::size_t>(piece.command - commands.data());
      if (piece.first == 0 && (own == 0 || numbers[own] != numbers[own - 1])) {
        VkPipelineStageFlags next = 0;
        for (std::size_t i = own; i < commands.size() && numbers[i] == numbers[own]; ++i)
          next |= stage_of(commands[i]);
        barrier(std::exchange(unfinished, next), next);
      }
      if (piece.first == 0) stamp(own);
      if (piece.command->kind == CommandKind::copy) {
        copy(*piece.command);
      } else {
        dispatch(piece);
      }
    }
  }
  stamp(commands.size());
  barrier(kernels | transfers, VK_PIPELINE_STAGE_HOST_BIT);
  end(buffers_.back());
  if (filling_) end(filling_);
}

std::vector<VkCommandBuffer> Encoding::buffers() const {
  std::vector<VkCommandBuffer> all = buffers_;
  if (filling_) all.insert(all.begin(), filling_);
  return all;
}

VkCommandBuffer Encoding::begin() {
  VkCommandBuffer buffer = pool_.buffer(begun_++);
  const VkCommandBufferBeginInfo use{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                     VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  connection_.check(api().vkBeginCommandBuffer(buffer, &use), action);
  return buffer;
}

void Encoding::end(VkCommandBuffer buffer) const {
  connection_.check(api().vkEndCommandBuffer(buffer), action);
}

/// Notes when all commands so far have ended.
void Encoding::stamp(uint32_t timer) const {
  if (timers_)
    api().vkCmdWriteTimestamp(buffers_.back(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timers_,
                              timer);
}

void Encoding::barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const {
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

  api().vkCmdPipelineBarrier(buffers_.back(), before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Encoding::copy(const Command& command) const {
  const auto& source = static_cast<const VulkanMemory&>(*command.arguments[0].memory->block);
  const auto& destination = static_cast<const VulkanMemory&>(*command.arguments[1].memory->block);
  const auto number = [&](int i, int64_t base) {
    return static_cast<VkDeviceSize>(base + command.arguments[i].value);
  };
  const VkBufferCopy region{number(0, source.offset), number(1, destination.offset), number(2, 0)};
  if (region.size == 0) return;  // which Vulkan forbids
  api().vkCmdCopyBuffer(buffers_.back(), source.buffer, destination.buffer, 1, &region);
}

/// The address of device memory that holds `words`.
int64_t Encoding::table_of(std::span<const int64_t> words) {
  const auto& table = static_cast<const VulkanMemory&>(*tables_.emplace_back(
      device_.allocate(static_cast<int64_t>(words.size_bytes()), Access::device_only)));
  if (!filling_) filling_ = begin();
  constexpr std::size_t most_words = 8192;  // that Vulkan takes at once
  for (std::size_t done = 0; done < words.size(); done += most_words) {
    const std::span part = words.subspan(done, std::min(most_words, words.size() - done));
    api().vkCmdUpdateBuffer(filling_, table.buffer, table.offset + (done * sizeof(int64_t)),
                            part.size_bytes(), part.data());
  }
  return table.address;
}

void Encoding::dispatch(const Piece& piece) {
  const Command& command = *piece.command;
  std::vector<int64_t> words;
  for (const Word& word : command.arguments) words.push_back(word.resolve());
  PushConstants pushed{};
  std::copy_n(words.begin(), std::min<int64_t>(std::ssize(words), abi::pushed_arguments),
              pushed.begin());
  if (words.size() > abi::pushed_arguments)
    pushed.back() = table_of(std::span(words).subspan(abi::pushed_arguments));
  api().vkCmdBindPipeline(buffers_.back(), VK_PIPELINE_BIND_POINT_COMPUTE,
                          static_cast<const VulkanModule*>(command.module)->pipeline.handle);
  api().vkCmdPushConstants(buffers_.back(), connection_.layout.handle, VK_SHADER_STAGE_COMPUTE_BIT,
                           0, sizeof pushed, pushed.data());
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

}  // namespace turnout::vulkan
