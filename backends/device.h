#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/library_arguments.h"
#include "backends/target.h"
#include "base/bytes.h"

namespace turnout {

/// A block that kernels can address. Backends derive from it to own what they allocated; the base
/// class alone describes host memory that belongs to someone else.
struct Memory {
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  void point_to(const Bytes& bytes) {
    host = bytes.data();
    address = reinterpret_cast<int64_t>(host);
    size = static_cast<int64_t>(bytes.size());
  }

  int64_t address = 0;
  std::byte* host = nullptr;  // null unless the host can read and write it
  int64_t size = 0;
  int64_t serial = 0;  // never given twice by one device, as an address may be
};

enum class Access : std::uint8_t { device_only, host_too };

/// What a device must know of a kernel besides its code. Only PTX has any of these.
struct KernelTraits {
  int shared_bytes = 0;  // that each launch gives it, besides those that it declares
  /// Whether it waits before its first access, and so may start before those that it follows end.
  bool waits_by_itself = false;
  /// The only one that runs it, as `sm_90a`. If empty, its target's and all later ones do.
  std::string architecture;

  auto operator<=>(const KernelTraits&) const = default;
};

/// One kernel, ready to launch.
struct Module {
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;
};

/// An offset into `memory`, or without one a plain integer.
struct Word {
  const Memory* memory = nullptr;
  int64_t value = 0;
  int64_t resolve() const { return memory ? memory->address + value : value; }
};

enum class CommandKind : std::uint8_t {
  kernel,
  library,
  copy,  // its arguments are the source, the destination and a count of bytes
};

struct Command {
  CommandKind kind = CommandKind::kernel;
  const Module* module = nullptr;
  std::string function;  // of a library
  std::vector<Word> arguments;
  int64_t tasks = 1;
  int group_size = 1;       // threads a task, on a GPU
  int64_t work = 0;         // operations in all, from which a CPU decides how many threads to wake
  int64_t nanoseconds = 0;  // predicted
  /// False if it touches nothing that the commands since the last waiting one write, and writes
  /// nothing that they read, so that it may run beside them.
  bool waits = true;
  /// The same more exactly: the earlier commands that it must follow. Without a list, all of them.
  std::optional<std::vector<int>> follows;
  /// For a batch on a CPU, the task at which each member ends. `arguments` holds theirs in turn.
  std::vector<int64_t> member_ends;
  /// Whether the device notes when it starts and ends. It holds for all commands of a recording or
  /// for none, and each of them must wait for all before it.
  bool is_timed = false;
  /// Of a library, whose `arguments` are then only its buffers.
  std::shared_ptr<const LibraryArguments> call;
};

/// Commands that are prepared once and replayed without allocating.
struct Recording {
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// Hands the commands to the device. A CPU runs them at once. One thread at a time may use it.
  virtual void start() = 0;
  /// Returns when they have finished, or throws if the device is lost.
  virtual void wait() = 0;
  /// For timed commands, the microseconds on the device's own clock at which the last run began and
  /// at which each command ended.
  virtual std::vector<double> stamps() { return {}; }

  void run() {
    start();
    wait();
  }
};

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

  std::unique_ptr<Memory> allocate(int64_t bytes, Access access);
  /// How often `allocate` has been called, and for how many bytes in all.
  int64_t allocations() const { return allocations_; }
  int64_t allocated_bytes() const { return allocated_bytes_; }

  /// Loads the vendor library that a `feature` of the target stands for, if any. The target has the
  /// feature once the library is installed, but only the library knows whether it serves here.
  /// Returns why it does not.
  virtual std::optional<std::string> load_library(std::string_view /*feature*/) const {
    return std::nullopt;
  }

  virtual void upload(const Memory& destination, int64_t offset, const Bytes& source) = 0;
  /// Fills `destination` from the start of `source`.
  virtual void download(const Memory& source, const Bytes& destination) = 0;
  virtual std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& traits) = 0;
  /// A CPU reads each Memory's address on every run; a GPU reads it here.
  virtual std::unique_ptr<Recording> record(std::vector<Command> commands) = 0;

 protected:
  virtual std::unique_ptr<Memory> allocate_block(int64_t bytes, Access access) = 0;

  DeviceInfo info_;
  Target target_;

 private:
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> allocated_bytes_ = 0;
};

/// The devices of `backend`. Where there is none, throws an error that says why.
std::vector<DeviceInfo> list_devices(Backend backend);

/// `name` is `cpu`, `cpu:ARCHITECTURE`, `vulkan[:N]` or `cuda[:N]`. With 0 `threads` a CPU uses all
/// that the process may.
std::shared_ptr<Device> open_device(std::string_view name, int threads = 0);

/// For a backend that numbers its devices, what follows the colon; 0 without one.
unsigned device_number(std::optional<std::string_view> detail);

}  // namespace turnout
