#pragma once

#include <map>
#include <mutex>

#include "backends/device.h"
#include "base/array.h"

namespace turnout {

/// A dense tensor on the host or on a GPU. Copies share the elements.
struct DeviceArray {
  Array array;                     // on a GPU, only the type and shape
  std::shared_ptr<Memory> memory;  // null unless it came from an Allocator
  Device* device = nullptr;        // null on the host

  Array download() const;
  /// Whether an Allocator made the elements, and nothing else refers to them.
  bool is_sole_owner() const { return memory.use_count() == (device ? 1 : 2); }
  /// The same bytes as another tensor of their size.
  DeviceArray viewed_as(DType dtype, Extents extents) const;
};

/// Keeps the blocks of arrays that have died for the next ones, since a driver takes far longer to
/// allocate than a small kernel does to run. A block keeps its allocator, and so its device, alive.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  explicit Allocator(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  const std::shared_ptr<Device>& device() const { return device_; }
  /// Uninitialized.
  DeviceArray allocate(DType dtype, Extents extents);
  DeviceArray upload(const Array& array);

  /// Caps the bytes in use and cached together.
  void set_limit(int64_t bytes);
  void release_cached();
  /// The bytes in use, and those cached.
  std::pair<int64_t, int64_t> use() const;

 private:
  std::unique_ptr<Memory> take(int64_t bytes);
  void drop_cached();

  std::shared_ptr<Device> device_;
  mutable std::mutex mutex_;
  /// By size, then address. Always taking the lowest makes a loop see the same addresses again, so
  /// that what was recorded for them can be replayed.
  std::map<std::pair<int64_t, int64_t>, std::unique_ptr<Memory>> cached_;
  int64_t used_bytes_ = 0;
  int64_t cached_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t limit_ = INT64_MAX;
};

}  // namespace turnout
