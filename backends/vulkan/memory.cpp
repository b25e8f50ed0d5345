#include "backends/vulkan/memory.h"

#include <algorithm>
#include <bit>

namespace turnout::vulkan {
namespace {

constexpr int64_t largest_slot = 1 << 20;

int64_t slab_bytes(int64_t slot) { return std::clamp<int64_t>(64 * slot, 1 << 18, 4 << 20); }

}  // namespace

struct MemorySource::Allocation : VulkanMemory {
  Allocation(VkDevice device, std::atomic<int64_t>& count)
      : count(count),
        number(++count),
        block(device, api().vkFreeMemory),
        owned_buffer(device, api().vkDestroyBuffer) {}
  ~Allocation() override { --count; }

  std::atomic<int64_t>& count;
  int64_t number;
  Owned<VkDeviceMemory> block;
  Owned<VkBuffer> owned_buffer;
};

struct MemorySource::Slab {
  std::unique_ptr<Allocation> whole;
  std::vector<int64_t> free;  // offsets
  std::size_t slots = 0;
};

struct MemorySource::Slot : VulkanMemory {
  Slot(MemorySource& source, Shelf& shelf) : source(source), shelf(shelf), slab(shelf.begin()) {
    offset = slab->free.back();
    slab->free.pop_back();
    buffer = slab->whole->buffer;
    address = slab->whole->address + offset;
    if (slab->whole->host) host = slab->whole->host + offset;
    if (slab->free.empty()) shelf.splice(shelf.end(), shelf, slab);
  }
  ~Slot() override { source.give_back(shelf, slab, offset); }

  MemorySource& source;
  Shelf& shelf;
  Shelf::iterator slab;
};

MemorySource::MemorySource(Connection& connection) : connection_(connection) {
  api().vkGetPhysicalDeviceMemoryProperties(connection.adapter.handle, &properties_);
}

MemorySource::~MemorySource() = default;

std::unique_ptr<Memory> MemorySource::allocate(int64_t bytes, Access access) {
  if (bytes > largest_slot) return allocate_whole(bytes, access);
  const auto slot = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max(bytes, abi::buffer_alignment))));
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[{access, slot}];
  if (shelf.empty() || shelf.front().free.empty()) {
    Slab slab{allocate_whole(slab_bytes(slot), access)};
    for (int64_t end = slab_bytes(slot); end > 0; end -= slot) slab.free.push_back(end - slot);
    slab.slots = slab.free.size();
    shelf.push_front(std::move(slab));
  }
  return std::make_unique<Slot>(*this, shelf);
}

void MemorySource::give_back(Shelf& shelf, Shelf::iterator slab, int64_t offset) {
  const std::scoped_lock lock(mutex_);
  slab->free.push_back(offset);
  shelf.splice(shelf.begin(), shelf, slab);
  // The last slab with room stays, or a block that comes and goes would allocate each time.
  const auto next = std::next(slab);
  if (slab->free.size() == slab->slots && next != shelf.end() && !next->free.empty())
    shelf.erase(slab);
}

std::unique_ptr<MemorySource::Allocation> MemorySource::allocate_whole(int64_t bytes,
                                                                       Access access) {
  const std::string action = fmt::format("allocate {} bytes in one block", bytes);
  const auto check = [&](VkResult result) { connection_.check(result, action); };
  const Adapter& adapter = connection_.adapter;
  const OwnedDevice& device = connection_.handle;
  if (bytes > adapter.target.limits.max_block_bytes) check(VK_ERROR_OUT_OF_DEVICE_MEMORY);
  auto memory = std::make_unique<Allocation>(device, allocations_);
  if (memory->number > adapter.max_blocks) {
    fail(ErrorCode::out_of_memory, "Vulkan cannot {}: {} allows only {} blocks at once", action,
         adapter.info.name, adapter.max_blocks);
  }
  const VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  check(memory->owned_buffer.create(api().vkCreateBuffer, buffer));
  memory->buffer = memory->owned_buffer.handle;
  VkMemoryRequirements needs;
  api().vkGetBufferMemoryRequirements(device, memory->buffer, &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const uint32_t type = memory_type(needs.memoryTypeBits, access);
  // A driver need not refuse a block that is larger than its heap.
  if (needs.size > properties_.memoryHeaps[properties_.memoryTypes[type].heapIndex].size)
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY);
  const VkMemoryAllocateInfo block{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                   type};
  check(memory->block.create(api().vkAllocateMemory, block));
  check(api().vkBindBufferMemory(device, memory->buffer, memory->block.handle, 0));
  const VkBufferDeviceAddressInfo query{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                        memory->buffer};
  memory->address = static_cast<int64_t>(api().vkGetBufferDeviceAddress(device, &query));
  if (access == Access::host_too) {
    void* mapped = nullptr;
    check(api().vkMapMemory(device, memory->block.handle, 0, VK_WHOLE_SIZE, 0, &mapped));
    memory->host = static_cast<std::byte*>(mapped);
  }
  return memory;
}

uint32_t MemorySource::memory_type(uint32_t allowed, Access access) const {
  constexpr VkFlags mapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  // The host reads results slowly from memory that it does not cache.
  const auto choices =
      access == Access::host_too
          ? std::array<VkFlags, 2>{mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, mapped}
          : std::array<VkFlags, 2>{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0};
  for (const VkFlags wanted : choices) {
    for (uint32_t i = 0; i < properties_.memoryTypeCount; ++i) {
      if ((allowed >> i & 1U) != 0 && (properties_.memoryTypes[i].propertyFlags & wanted) == wanted)
        return i;
    }
  }
  fail(ErrorCode::device_failure, "Vulkan offers no suitable kind of memory");
}

}  // namespace turnout::vulkan
