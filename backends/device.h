#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/queue.h"
#include "backends/target.h"

namespace turnout {

struct DeviceInfo {
  std::string name;  // as `--device` takes it
  std::string description;
  Backend backend = Backend::cpu;
  bool software = false;  // a GPU interface that runs on the CPU
  std::string driver;     // its version; empty for a CPU
  std::string uuid;       // the same through every backend; empty where the driver gives none
  std::string vendor;
  int64_t memory_bytes = 0;
  /// The same after a restart, whatever the device's number: a GPU's UUID, or a CPU's model.
  std::string identity;
};

/// As in 01234567-89ab-cdef-0123-456789abcdef. Empty if all its 16 bytes are 0.
std::string uuid_text(std::string_view uuid);

/// Memory that is kept for later use, and can be given up.
class MemoryCache {
 public:
  virtual void release_cached() = 0;

 protected:
  ~MemoryCache() = default;
};

/// A device knows memory and launches, and no operation. Its methods may be called from several
/// threads. It must outlive all that it hands out.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }
  Target& target() { return target_; }

  /// Empties the device's cache before it gives up.
  std::unique_ptr<Memory> allocate(int64_t bytes, Access access);
  /// `cache` must live as long as the device is used.
  void set_cache(MemoryCache& cache) { cache_ = &cache; }
  MemoryCache* cache() const { return cache_; }
  /// How often `allocate` has been called, and for how many bytes in all.
  int64_t allocations() const { return allocations_; }
  int64_t allocated_bytes() const { return allocated_bytes_; }

  /// Loads the vendor library that a `feature` of the target stands for, if any. The target has the
  /// feature once the library is installed, but only the library knows whether it serves here.
  /// Returns why it does not.
  virtual std::optional<std::string> load_library(std::string_view /*feature*/) const {
    return std::nullopt;
  }

  /// For all work on memory that outlives one run. A block may then be handed on while work on it
  /// is still queued, since the next user comes later in the same queue.
  virtual Queue& queue() = 0;
  /// For work that may overlap that of `queue()`. Null where there is only the one.
  virtual std::unique_ptr<Queue> make_queue() { return nullptr; }
  /// Submits `recording` and waits for it.
  void run(Recording& recording);

  /// Prepares for copy commands whose source is in the memory of `peer`, another device of a
  /// backend with `copies_between_peers`. They go directly where the two allow it.
  virtual void reach(const Device& /*peer*/) {}

  /// These two return when the bytes have arrived. No queued work may write their memory.
  virtual void upload(const Memory& destination, int64_t offset, const Bytes& source) = 0;
  /// Fills `destination` from the start of `source`.
  virtual void download(const Memory& source, const Bytes& destination) = 0;
  virtual std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& traits) = 0;
  std::unique_ptr<Recording> record(std::vector<Command> commands);

 protected:
  virtual std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) = 0;
  virtual std::unique_ptr<Recording> make_recording(std::vector<Command> commands) = 0;

  DeviceInfo info_;
  Target target_;

 private:
  std::atomic<MemoryCache*> cache_ = nullptr;
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> allocated_bytes_ = 0;
};

/// The devices of `backend`. Where there is none, throws an error that says why.
std::vector<DeviceInfo> list_devices(Backend backend);

/// `name` is `cpu`, `cpu:ARCHITECTURE`, `vulkan[:N]` or `cuda[:N]`. With 0 `threads` a CPU uses all
/// that the process may.
std::shared_ptr<Device> open_device(std::string_view name, int threads = 0);

/// The GPU that the name of its backend alone stands for: the first, or in a job this rank's own.
int default_gpu(Backend backend);

/// For a backend that numbers its devices, what follows the colon; 0 without one.
unsigned device_number(std::optional<std::string_view> detail);

}  // namespace turnout
