// What generated kernels and the backends that launch them agree on.
#pragma once

#include <algorithm>
#include <cstdint>

namespace turnout::abi {

constexpr const char* entry_point = "turnout_kernel";

/// Every argument is a 64-bit word: an address or an integer. A CPU kernel runs the tasks from
/// `first` up to `last`.
using CpuKernel = void (*)(const int64_t* arguments, int64_t first, int64_t last);

/// Vulkan guarantees 16 words of push constants. The last one points to any further arguments.
constexpr int pushed_arguments = 15;

/// A batch is one launch of a kernel for several sets of arguments. A GPU kernel then takes the
/// address of a table and the number of members. The table has two words a member: its first task,
/// and the address of its arguments.
constexpr int most_batch_members = 256;

/// The most shared memory that a launch may give a CUDA kernel, on the GPUs that have most.
constexpr int most_launch_shared_bytes = 227 << 10;

/// Buffers start at a multiple of this, and on a GPU have at least this many readable bytes.
constexpr int64_t buffer_alignment = 256;

/// Where a kernel reports an index out of range. The executor reads it after the run.
struct CheckSlot {
  int64_t failed;
  int64_t index;
};

/// A GPU kernel's task is `y * width + x`. It returns at once from a task beyond the last.
struct Grid {
  uint32_t width, height;
};

inline Grid fold_grid(int64_t tasks, int64_t max_groups) {
  const int64_t height = (tasks + max_groups - 1) / max_groups;
  return {static_cast<uint32_t>((tasks + height - 1) / height), static_cast<uint32_t>(height)};
}

}  // namespace turnout::abi
