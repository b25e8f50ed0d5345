// What a device is asked to do.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/library_arguments.h"
#include "base/bytes.h"

namespace turnout {

/// A block that kernels can address. Backends derive from it to own what they allocated; the base
/// class alone describes memory that belongs to someone else.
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

  void point_to(const Memory& other) {
    address = other.address;
    host = other.host;
    size = other.size;
    serial = other.serial;
    block = other.block;
  }

  int64_t address = 0;
  std::byte* host = nullptr;  // null unless the host can read and write it
  int64_t size = 0;
  int64_t serial = 0;          // never given twice by one device, as an address may be
  const Memory* block = this;  // the backend's own object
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
  /// The earlier commands that it must follow. Without a list, all of them.
  /// A CPU runs its commands in order, so there it lists only collectives.
  std::optional<std::vector<int>> follows;
  /// For a batch on a CPU, the task at which each member ends. `arguments` holds theirs in turn.
  std::vector<int64_t> member_ends;
  /// Whether the device notes when it starts and ends. It holds for all commands of a recording or
  /// for none, and each of them must wait for all before it.
  bool is_timed = false;
  /// Of a library, whose `arguments` are then only its buffers.
  std::shared_ptr<const LibraryArguments> call;
  bool spares_memory = false;  // whether the library should do without a workspace if it can
};

class Queue;

/// Lends device memory of at least so many bytes, for the work that is queued while it is held.
using Borrow = std::function<std::shared_ptr<Memory>(int64_t bytes)>;

/// Commands that are prepared once and replayed. Each run reads the address of each Memory anew.
/// A recording must outlive its runs, and one thread at a time may submit it.
struct Recording {
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// For Queue::submit. A library gets its workspace from `borrow`.
  virtual void start(Queue& queue, const Borrow& borrow) = 0;
  /// For timed commands, the microseconds on the device's own clock at which the last run began and
  /// at which each command ended.
  virtual std::vector<double> stamps() { return {}; }

  int64_t nanoseconds = 0;  // predicted
};

}  // namespace turnout
