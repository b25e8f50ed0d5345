#include "backends/vulkan/vulkan_device.h"

#include <array>
#include <cstring>
#include <thread>

#include "backends/abi.h"
#include "backends/vulkan/instance.h"
#include "backends/vulkan/matrices.h"
#include "backends/vulkan/submissions.h"
#include "base/stopwatch.h"

namespace turnout::vulkan {
namespace {

using PushConstants = std::array<int64_t, abi::pushed_arguments + 1>;

/// Owns an object of a device.
template <typename Handle>
struct Owned {
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);
  Owned(VkDevice device, Destroy destroy) : device(device), destroy(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != VK_NULL_HANDLE) destroy(device, handle, nullptr);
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
  ~OwnedDevice() { api().vkDestroyDevice(handle, nullptr); }
  operator VkDevice() const { return handle; }

  VkDevice handle = VK_NULL_HANDLE;
};

/// Adds one to a count for as long as it lives.
struct Counted {
  explicit Counted(std::atomic<int64_t>& count) : count(count), number(++count) {}
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --count; }

  std::atomic<int64_t>& count;
  int64_t number;
};

struct VulkanMemory : Memory {
  VulkanMemory(VkDevice device, std::atomic<int64_t>& blocks)
      : counted(blocks), block(device, api().vkFreeMemory), buffer(device, api().vkDestroyBuffer) {}
  Counted counted;
  Owned<VkDeviceMemory> block;
  Owned<VkBuffer> buffer;
};

struct VulkanModule : Module {
  explicit VulkanModule(VkDevice device) : pipeline(device, api().vkDestroyPipeline) {}
  Owned<VkPipeline> pipeline;
};

class VulkanDevice : public Device {
 public:
  explicit VulkanDevice(unsigned index) {
    const std::vector<Adapter> adapters = instance_.adapters();
    if (index >= adapters.size()) {
      fail(ErrorCode::device_unavailable, "the last Vulkan device is {}",
           adapters.back().info.name);
    }
    adapter_ = adapters[index];
    info_ = adapter_.info;
    target_ = adapter_.target;
    api().vkGetPhysicalDeviceMemoryProperties(adapter_.handle, &memory_);
    create_device();
    api().vkGetDeviceQueue(handle_, adapter_.queue_family, 0, &queue_);
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
    const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &range};
    layout_.device = handle_;
    check(layout_.create(api().vkCreatePipelineLayout, layout), "create a layout");
  }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    transfer({&destination, offset}, source, true);
  }

  void download(const Memory& source, const Bytes& destination) override {
    transfer({&source}, destination, false);
  }

  std::unique_ptr<Module> load(const Bytes& code) override {
    if (!code.text().starts_with("\x03\x02\x23\x07") || code.size() % sizeof(uint32_t) != 0) {
      fail(ErrorCode::invalid_file, "expected a SPIR-V module as a kernel, found {} other bytes",
           code.size());
    }
    std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
    std::memcpy(words.data(), code.data(), words.size() * sizeof(uint32_t));
    const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                          .codeSize = words.size() * sizeof(uint32_t),
                                          .pCode = words.data()};
    Owned<VkShaderModule> shader(handle_, api().vkDestroyShaderModule);
    check(shader.create(api().vkCreateShaderModule, source), "load a kernel");
    const VkComputePipelineCreateInfo pipeline{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .flags = MatrixFeatures::stage_flags(words),
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = shader.handle,
                  .pName = abi::entry_point},
        .layout = layout_.handle};
    auto module = std::make_unique<VulkanModule>(handle_);
    check(api().vkCreateComputePipelines(handle_, VK_NULL_HANDLE, 1, &pipeline, nullptr,
                                         &module->pipeline.handle),
          "compile a kernel");
    return module;
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override;

 protected:
  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) override {
    const std::string action = fmt::format("allocate {} bytes in one block", bytes);
    if (bytes > adapter_.target.limits.max_block_bytes)
      check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
    auto memory = std::make_unique<VulkanMemory>(handle_, blocks_);
    if (memory->counted.number > adapter_.max_blocks) {
      fail(ErrorCode::out_of_memory, "Vulkan cannot {}: {} allows only {} blocks at once", action,
           info_.name, adapter_.max_blocks);
    }
    const VkBufferCreateInfo buffer{
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = static_cast<VkDeviceSize>(bytes),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    check(memory->buffer.create(api().vkCreateBuffer, buffer), action);
    VkMemoryRequirements needs;
    api().vkGetBufferMemoryRequirements(handle_, memory->buffer.handle, &needs);
    const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                          .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const uint32_t type = memory_type(needs.memoryTypeBits, access);
    // A driver need not refuse a block that is larger than its heap.
    if (needs.size > memory_.memoryHeaps[memory_.memoryTypes[type].heapIndex].size)
      check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
    const VkMemoryAllocateInfo block{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                     type};
    check(memory->block.create(api().vkAllocateMemory, block), action);
    check(api().vkBindBufferMemory(handle_, memory->buffer.handle, memory->block.handle, 0),
          action);
    const VkBufferDeviceAddressInfo query{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                          memory->buffer.handle};
    memory->address = static_cast<int64_t>(api().vkGetBufferDeviceAddress(handle_, &query));
    if (access == Access::host_too) {
      void* mapped = nullptr;
      check(api().vkMapMemory(handle_, memory->block.handle, 0, VK_WHOLE_SIZE, 0, &mapped), action);
      memory->host = static_cast<std::byte*>(mapped);
    }
    return memory;
  }

 private:
  friend class VulkanRecording;

  void check(VkResult result, std::string_view action) const { instance_.check(result, action); }

  void transfer(Word on_device, const Bytes& on_host, bool to_device) {
    constexpr int64_t staging_bytes = 16 << 20;
    const std::scoped_lock lock(staging_mutex_);
    if (!staging_) staging_ = allocate_block(staging_bytes, Access::host_too);
    const auto size = static_cast<int64_t>(on_host.size());
    for (int64_t done = 0; done < size; done += staging_bytes) {
      const int64_t part = std::min(size - done, staging_bytes);
      std::vector<Word> words = {
          {staging_.get()}, {on_device.memory, on_device.value + done}, {nullptr, part}};
      if (to_device) {
        std::memcpy(staging_->host, on_host.data() + done, part);
      } else {
        std::swap(words[0], words[1]);
      }
      record({{.kind = CommandKind::copy, .arguments = words}})->run();
      if (!to_device) std::memcpy(on_host.data() + done, staging_->host, part);
    }
  }

  void create_device() {
    VkPhysicalDeviceVulkan12Features v12{.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    v12.bufferDeviceAddress = VK_TRUE;
    v12.shaderInt8 = v12.storageBuffer8BitAccess = target_.has("i8");
    v12.shaderFloat16 = target_.has("f16");
    v12.vulkanMemoryModel = target_.has(matrix_feature(DType::f16, target_.limits.matrices));
    VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         &v12};
    v11.storageBuffer16BitAccess = target_.has("i16") || target_.has("f16");
    VkPhysicalDeviceFeatures2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
    v10.features.shaderInt64 = VK_TRUE;
    v10.features.shaderInt16 = target_.has("i16");
    v10.features.shaderFloat64 = target_.has("f64");
    const MatrixFeatures matrices(target_, &v10);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                        .queueFamilyIndex = adapter_.queue_family,
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
    const VkDeviceCreateInfo device{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = matrices.chain(),
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = static_cast<uint32_t>(matrices.extensions().size()),
        .ppEnabledExtensionNames = matrices.extensions().data()};
    VkDevice opened = VK_NULL_HANDLE;
    const VkResult result = api().vkCreateDevice(adapter_.handle, &device, nullptr, &opened);
    if (result >= 0) handle_.handle = opened;
    check(result, "open the device");
  }

  uint32_t memory_type(uint32_t allowed, Access access) const {
    constexpr VkFlags mapped =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    // The host reads results slowly from memory that it does not cache.
    const auto choices =
        access == Access::host_too
            ? std::array<VkFlags, 2>{mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, mapped}
            : std::array<VkFlags, 2>{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0};
    for (const VkFlags wanted : choices) {
      for (uint32_t i = 0; i < memory_.memoryTypeCount; ++i) {
        if ((allowed >> i & 1U) != 0 && (memory_.memoryTypes[i].propertyFlags & wanted) == wanted)
          return i;
      }
    }
    fail(ErrorCode::device_failure, "Vulkan offers no suitable kind of memory");
  }

  Instance instance_;
  Adapter adapter_;
  VkPhysicalDeviceMemoryProperties memory_;
  OwnedDevice handle_;
  VkQueue queue_ = VK_NULL_HANDLE;  // one only: kernels on several take turns, at a loss
  Owned<VkPipelineLayout> layout_{VK_NULL_HANDLE, api().vkDestroyPipelineLayout};
  std::atomic<int64_t> blocks_ = 0;
  std::mutex queue_mutex_;
  std::mutex staging_mutex_;
  std::unique_ptr<Memory> staging_;
};

/// Command buffers that are submitted in turn on each run.
class VulkanRecording : public Recording {
 public:
  VulkanRecording(VulkanDevice& device, std::span<const Command> commands)
      : device_(device),
        pool_(device.handle_, api().vkDestroyCommandPool),
        fence_(device.handle_, api().vkDestroyFence),
        timers_(device.handle_, api().vkDestroyQueryPool) {
    constexpr std::string_view action = "record commands";
    const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    device.check(fence_.create(api().vkCreateFence, fence), action);
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = device.adapter_.queue_family};
    device.check(pool_.create(api().vkCreateCommandPool, pool), action);
    if (!commands.empty() && commands[0].is_timed) create_timers(commands.size() + 1);

    // A barrier names only the stages on its two sides: a wider one drains more of the GPU.
    VkPipelineStageFlags unfinished = kernels | transfers;
    for (const Submission& submission : split_into_submissions(commands, device.target().limits)) {
      if (!buffers_.empty()) device.check(api().vkEndCommandBuffer(buffers_.back()), action);
      const VkCommandBufferAllocateInfo buffer{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                               nullptr, pool_.handle,
                                               VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
      device.check(
          api().vkAllocateCommandBuffers(device.handle_, &buffer, &buffers_.emplace_back()),
          action);
      const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
      device.check(api().vkBeginCommandBuffer(buffers_.back(), &begin), action);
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
    device.check(api().vkEndCommandBuffer(buffers_.back()), action);
  }

  void start() override {
    const std::scoped_lock lock(device_.queue_mutex_);
    try {
      for (const VkCommandBuffer& buffer : buffers_) submit(buffer);
    } catch (...) {
      // Nobody waits for a run that fails to start, yet some of it may be using its memory.
      api().vkQueueWaitIdle(device_.queue_);
      api().vkResetFences(fence_.device, 1, &fence_.handle);
      throw;
    }
  }

  void wait() override {
    constexpr std::string_view action = "run commands";
    // Waking from a wait takes as long as a small model does, and in a virtual machine at times
    // 15 ms. So it polls, with naps once those no longer count.
    const double polling_ms = device_.info().software ? 0 : 1000;
    for (const Stopwatch clock; clock.milliseconds() < polling_ms;) {
      if (api().vkGetFenceStatus(fence_.device, fence_.handle) != VK_NOT_READY) break;
      if (clock.milliseconds() > 10) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    VkResult result = VK_TIMEOUT;  // a driver may shorten the longest wait
    while (result == VK_TIMEOUT)
      result = api().vkWaitForFences(fence_.device, 1, &fence_.handle, VK_TRUE, UINT64_MAX);
    if (result == VK_SUCCESS) result = api().vkResetFences(fence_.device, 1, &fence_.handle);
    device_.check(result, action);
  }

  std::vector<double> stamps() override {
    if (timer_count_ == 0) return {};
    std::vector<uint64_t> ticks(timer_count_);
    device_.check(
        api().vkGetQueryPoolResults(timers_.device, timers_.handle, 0, timer_count_,
                                    ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read the timers");
    const Adapter& adapter = device_.adapter_;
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
    device_.check(api().vkQueueSubmit(device_.queue_, 1, &batch,
                                      &buffer == &buffers_.back() ? fence_.handle : VK_NULL_HANDLE),
                  "run commands");
  }

  void create_timers(uint32_t count) {
    if (device_.adapter_.timestamp_bits == 0)
      fail(ErrorCode::unsupported, "{} has no timer", device_.info().name);
    const VkQueryPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = count};
    device_.check(timers_.create(api().vkCreateQueryPool, pool), "create timers");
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
    const auto buffer_of = [&](int i) {
      return static_cast<const VulkanMemory*>(command.arguments[i].memory)->buffer.handle;
    };
    const auto number = [&](int i) {
      return static_cast<VkDeviceSize>(command.arguments[i].value);
    };
    const VkBufferCopy region{number(0), number(1), number(2)};
    if (region.size == 0) return;  // which Vulkan forbids
    api().vkCmdCopyBuffer(buffers_.back(), buffer_of(0), buffer_of(1), 1, &region);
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
    api().vkCmdPushConstants(buffers_.back(), device_.layout_.handle, VK_SHADER_STAGE_COMPUTE_BIT,
                             0, sizeof pushed, pushed.data());
    const abi::Grid grid = abi::fold_grid(command.tasks, device_.target().limits.max_groups);
    if (grid.height > device_.adapter_.max_grid_height) {
      fail(ErrorCode::unsupported, "a kernel needs {} groups, but {} launches at most {} by {}",
           command.tasks, device_.info().name, device_.target().limits.max_groups,
           device_.adapter_.max_grid_height);
    }
    if (grid.height > 1) {
      api().vkCmdDispatchBase(buffers_.back(), 0, piece.first, 0, grid.width, piece.count, 1);
    } else {
      api().vkCmdDispatchBase(buffers_.back(), piece.first, 0, 0, piece.count, 1, 1);
    }
  }

  VulkanDevice& device_;
  std::vector<std::unique_ptr<Memory>> tables_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  Owned<VkQueryPool> timers_;
  uint32_t timer_count_ = 0;
  std::vector<VkCommandBuffer> buffers_;
};

std::unique_ptr<Recording> VulkanDevice::record(std::vector<Command> commands) {
  return std::make_unique<VulkanRecording>(*this, commands);
}

}  // namespace

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  for (const Adapter& adapter : Instance().adapters()) devices.push_back(adapter.info);
  return devices;
}

std::shared_ptr<Device> open(unsigned index) { return std::make_shared<VulkanDevice>(index); }

}  // namespace turnout::vulkan
