#pragma once

#include <utility>

#include "backends/cuda/driver.h"
#include "backends/cuda/library_files.h"
#include "backends/device.h"

namespace turnout::cuda {

/// A call into a vendor library, with its algorithm chosen. Making one may allocate; enqueuing it
/// does not, so that it can be captured in a graph.
struct LibraryCall {
  LibraryCall() = default;
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  virtual ~LibraryCall() = default;

  /// Once a run, before the call is enqueued or its graph is launched.
  virtual void announce() {}
  /// `buffers` are their addresses.
  virtual void enqueue(Handle stream, std::span<const int64_t> buffers,
                       const Memory& workspace) = 0;

  int64_t workspace_bytes = 0;  // that it needs
};

/// What one recording keeps open of a library.
struct Library {
  static constexpr int64_t most_workspace_bytes = 32 << 20;

  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  /// Where it has a choice of algorithms, it takes one whose workspace fits `allowance`.
  virtual std::unique_ptr<LibraryCall> prepare(const LibraryArguments& arguments,
                                               int64_t allowance) = 0;
};

// Each `bind_` function looks up the functions of a loaded library, and throws if it lacks one.

std::unique_ptr<Library> open_cublaslt();
void bind_cublaslt();

std::unique_ptr<Library> open_cudnn();
std::unique_ptr<Library> open_cudnn_attention();
void bind_cudnn();

std::unique_ptr<Library> open_cufft();
void bind_cufft();

std::unique_ptr<Library> open_nccl();
void bind_nccl();

template <typename T = void>
T* as_pointer(int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): a device address
}

/// For a size that `library` takes in 32 bits.
inline int32_t narrowed(int64_t size, std::string_view library) {
  if (!std::in_range<int32_t>(size)) {
    fail(ErrorCode::unsupported, "{} takes sizes below 2^31, found {}; compile with --driver-only",
         library, size);
  }
  return static_cast<int32_t>(size);
}

}  // namespace turnout::cuda
