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

  virtual void enqueue(Handle stream, const Memory& workspace) = 0;
};

/// What one recording keeps open of a library.
struct Library {
  static constexpr int64_t workspace_bytes = 32 << 20;

  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  virtual std::unique_ptr<LibraryCall> prepare(std::vector<int64_t> arguments) = 0;
};

// Each `bind_` function looks up the functions of a loaded library, and throws if it lacks one.

/// Row-major C = A B. Arguments: A, B, C, bytes an element, batches, rows, columns, depth, and
/// optionally: 1 to multiply in TF32, the rank of the algorithm among those that the library
/// suggests, 1 for bf16, and 1 if the C of a half type is f32. Then 1 each if A and B are stored
/// transposed, and 1 if all batches share one B.
std::unique_ptr<Library> open_cublaslt();
void bind_cublaslt();

/// A channels-last 2D f32 convolution. Arguments: input, weights, output, batch, height, width,
/// input channels, output height, output width, output channels, then two each of window,
/// padding, stride and dilation. Optionally the rank of the algorithm follows.
std::unique_ptr<Library> open_cudnn();
void bind_cudnn();

/// Attention in a half type. Arguments: queries, keys, values, output, 1 for bf16, 1 if it is
/// causal, and the bits of its f32 scale. Then for each of the four its sizes and its strides, in
/// the order of [samples, heads, length, width], except that the keys are transposed.
std::unique_ptr<Library> open_cudnn_attention();

/// An unscaled complex FFT of each row. Arguments: input, output, bytes an element, rows, length,
/// and 1 for the inverse.
std::unique_ptr<Library> open_cufft();
void bind_cufft();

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
