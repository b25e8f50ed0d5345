#pragma once

#include <map>

#include "backends/device.h"
#include "base/thread_slot.h"
#include "executor/device_array.h"

namespace turnout {

/// Keeps the blocks that have died for the next ones, since a driver takes far longer to allocate
/// than a small kernel does to run. A GPU's block may still be in use by queued work when it is
/// handed out again, so it is only for the device's own queue. A block keeps its device alive.
class Allocator final : public MemoryCache, public std::enable_shared_from_this<Allocator> {
 public:
  explicit Allocator(std::shared_ptr<Device> device, Access access = Access::device_only);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  /// The one that `device` has as its cache, or null.
  static Allocator* of(const Device& device) { return static_cast<Allocator*>(device.cache()); }

  const std::shared_ptr<Device>& device() const { return device_; }

  /// Uninitialized.
  DeviceArray allocate(DType dtype, Extents extents);
  /// It does not wait.
  DeviceArray upload(const Array& array);
  /// Working memory for one run. All plans share a few such blocks, which grow to the largest need.
  std::shared_ptr<Memory> borrow(int64_t bytes);

  /// Caps the bytes in use and cached together.
  void set_limit(int64_t bytes);
  void release_cached() override;
  /// The bytes in use, and those cached.
  std::pair<int64_t, int64_t> use() const;

 private:
  /// By size, then address. Always taking the lowest makes a loop see the same addresses again, so
  /// that what was recorded for them needs no change.
  using Blocks = std::map<std::pair<int64_t, int64_t>, std::unique_ptr<Memory>>;
  struct alignas(128) Count {
    std::atomic<int64_t> bytes = 0;
  };

  std::shared_ptr<Memory> take(int64_t bytes, bool is_scratch);
  std::shared_ptr<Memory> take_small(int64_t bytes);
  std::unique_ptr<Memory> make(int64_t bytes, bool is_scratch, std::unique_lock<Mutex>& lock);
  void drop(Blocks blocks) const;
  int64_t small_bytes() const;

  std::shared_ptr<Device> device_;
  Access access_;
  bool is_host_;
  std::atomic<int64_t> limit_ = INT64_MAX;
  mutable PerThread<std::shared_ptr<Count>> small_;

  mutable Mutex mutex_;
  Blocks cached_, scratch_;
  int64_t used_bytes_ = 0;
  int64_t cached_bytes_ = 0;   // without the scratch blocks
  int64_t scratch_bytes_ = 0;  // of the idle ones
  int64_t peak_bytes_ = 0;
};

}  // namespace turnout
