#pragma once

#include "backends/timeline.h"
#include "base/array.h"

namespace turnout {

class Allocator;
class Device;
struct Memory;
class Verdict;

/// A dense tensor on the host or on a GPU, which may still be on its way. Copies share the
/// elements.
struct DeviceArray {
  Array array;                     // on a GPU, only the type and shape
  std::shared_ptr<Memory> memory;  // null on the host, unless it came from an Allocator
  Device* device = nullptr;        // null on the host
  Event ready;
  std::shared_ptr<Verdict> verdict;  // null unless the work that gives it may fail

  /// Another library's memory on `device`, which stays valid for as long as `owner` lives. It is
  /// ready once all that the device's queue has been given so far is done.
  static DeviceArray foreign(Device& device, int64_t address, DType dtype, Extents extents,
                             std::shared_ptr<void> owner);
  bool is_foreign() const;

  /// Returns when the elements are there. Throws if they could not be computed, or if earlier work
  /// of this thread has failed and nothing is left to read its error from.
  void wait() const;
  /// It waits.
  Array download() const;
  /// Whether an Allocator made the elements, and nothing else refers to them.
  bool is_sole_owner() const { return memory.use_count() == (device ? 1 : 2) && !is_foreign(); }
  /// The same bytes as another tensor of their size.
  DeviceArray viewed_as(DType dtype, Extents extents) const;
};

}  // namespace turnout
