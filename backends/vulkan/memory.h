#pragma once

#include <list>
#include <map>

#include "backends/vulkan/objects.h"

namespace turnout::vulkan {

/// Part or all of a buffer.
struct VulkanMemory : Memory {
  VkBuffer buffer = VK_NULL_HANDLE;
  int64_t offset = 0;
};

/// Hands out a device's memory. Small blocks share an allocation with others of their size, since a
/// driver is slow to make one, and may allow as few as 4096.
class MemorySource {
 public:
  explicit MemorySource(Connection& connection);
  MemorySource(const MemorySource&) = delete;
  MemorySource& operator=(const MemorySource&) = delete;
  ~MemorySource();

  std::unique_ptr<Memory> allocate(int64_t bytes, Access access);

 private:
  struct Allocation;
  struct Slab;
  struct Slot;
  /// The slabs for one size. Those with a free slot come first.
  using Shelf = std::list<Slab>;

  std::unique_ptr<Allocation> allocate_whole(int64_t bytes, Access access);
  uint32_t memory_type(uint32_t allowed, Access access) const;
  void give_back(Shelf& shelf, Shelf::iterator slab, int64_t offset);

  Connection& connection_;
  VkPhysicalDeviceMemoryProperties properties_;
  std::atomic<int64_t> allocations_ = 0;
  Mutex mutex_;
  std::map<std::pair<Access, int64_t>, Shelf> shelves_;
};

}  // namespace turnout::vulkan
