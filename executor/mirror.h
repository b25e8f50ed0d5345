#pragma once

#include "backends/device.h"

namespace turnout {

/// A few bytes that the host has and a GPU reads. They are sent only when they have changed.
class Mirror {
 public:
  Mirror(Device& device, int64_t bytes) : memory_(device.allocate(bytes, Access::device_only)) {}

  const Memory& memory() const { return *memory_; }

  /// For the work that `queue` is given from now on. Returns whether it has sent them.
  bool set(Queue& queue, const Bytes& bytes) {
    if (sent_ == bytes.text()) return false;
    sent_.clear();
    last_.event = queue.upload({memory_.get()}, bytes);
    sent_ = bytes.text();
    return true;
  }

 private:
  std::unique_ptr<Memory> memory_;
  std::string sent_;
  Awaited last_;
};

}  // namespace turnout
