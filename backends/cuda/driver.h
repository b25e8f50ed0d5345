// The part of the CUDA driver interface that Turnout calls. It is declared here so that the build
// needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <shared_mutex>

#include "backends/inheritance.h"
#include "backends/shared_library.h"
#include "base/mutex.h"

namespace turnout::cuda {

using Status = int;
using Handle = void*;  // a context, module, function, stream, graph or descriptor

struct LaunchAttribute {
  static constexpr int starts_early = 6;  // "programmatic stream serialization"

  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchSettings {
  std::array<unsigned, 3> grid, group;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Handle function;
  std::array<unsigned, 3> grid, group;
  unsigned shared_bytes;
  void** arguments;
  void** extra = nullptr;
};

struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  Status (*init)(unsigned) = library["cuInit"];
  Status (*error_string)(Status, const char**) = library["cuGetErrorString"];
  Status (*version)(int*) = library["cuDriverGetVersion"];
  Status (*device_count)(int*) = library["cuDeviceGetCount"];
  Status (*device_at)(int*, int) = library["cuDeviceGet"];
  Status (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  Status (*device_uuid)(char*, int) = library["cuDeviceGetUuid"];
  Status (*device_memory)(std::size_t*, int) = library["cuDeviceTotalMem_v2"];
  Status (*device_attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  Status (*retain_context)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  Status (*release_context)(int) = library["cuDevicePrimaryCtxRelease_v2"];
  Status (*can_reach)(int*, int, int) = library["cuDeviceCanAccessPeer"];
  Status (*reach)(Handle, unsigned) = library["cuCtxEnablePeerAccess"];
  Status (*context_device)(int*) = library["cuCtxGetDevice"];
  Status (*get_context)(Handle*) = library["cuCtxGetCurrent"];
  Status (*set_context)(Handle) = library["cuCtxSetCurrent"];
  Status (*allocate)(int64_t*, std::size_t) = library["cuMemAlloc_v2"];
  Status (*free)(int64_t) = library["cuMemFree_v2"];
  Status (*allocate_host)(std::byte**, std::size_t) = library["cuMemAllocHost_v2"];
  Status (*free_host)(std::byte*) = library["cuMemFreeHost"];
  Status (*copy)(int64_t, int64_t, std::size_t, Handle) = library["cuMemcpyAsync"];
  Status (*upload)(int64_t, const void*, std::size_t, Handle) = library["cuMemcpyHtoDAsync_v2"];
  Status (*load_module)(Handle*, const void*) = library["cuModuleLoadData"];
  Status (*unload_module)(Handle) = library["cuModuleUnload"];
  Status (*find_function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  Status (*set_function_attribute)(Handle, int, int) = library["cuFuncSetAttribute"];
  Status (*launch)(const LaunchSettings*, Handle, void**, void**) = library["cuLaunchKernelEx"];
  Status (*create_stream)(Handle*, unsigned) = library["cuStreamCreate"];
  Status (*destroy_stream)(Handle) = library["cuStreamDestroy_v2"];
  Status (*synchronize)(Handle) = library["cuStreamSynchronize"];
  Status (*query_stream)(Handle) = library["cuStreamQuery"];
  Status (*wait_for_event)(Handle, Handle, unsigned) = library["cuStreamWaitEvent"];
  Status (*synchronize_context)() = library["cuCtxSynchronize"];
  Status (*record_context_event)(Handle, Handle) = library.find("cuCtxRecordEvent");  // CUDA 12.5
  Status (*begin_capture)(Handle, int) = library["cuStreamBeginCapture_v2"];
  Status (*end_capture)(Handle, Handle*) = library["cuStreamEndCapture"];
  Status (*capture_info)(Handle, int*, uint64_t*, Handle*, const Handle**,
                         std::size_t*) = library["cuStreamGetCaptureInfo_v2"];
  Status (*set_dependencies)(Handle, Handle*, std::size_t,
                             unsigned) = library["cuStreamUpdateCaptureDependencies"];
  Status (*instantiate)(Handle*, Handle, uint64_t) = library["cuGraphInstantiateWithFlags"];
  Status (*destroy_graph)(Handle) = library["cuGraphDestroy"];
  Status (*destroy_executable)(Handle) = library["cuGraphExecDestroy"];
  Status (*launch_graph)(Handle, Handle) = library["cuGraphLaunch"];
  Status (*update_kernel)(Handle, Handle,
                          const KernelNode*) = library["cuGraphExecKernelNodeSetParams"];
  Status (*query_event)(Handle) = library["cuEventQuery"];
  Status (*synchronize_event)(Handle) = library["cuEventSynchronize"];
  Status (*create_event)(Handle*, unsigned) = library["cuEventCreate"];
  Status (*destroy_event)(Handle) = library["cuEventDestroy_v2"];
  Status (*record_event)(Handle, Handle, unsigned) = library["cuEventRecordWithFlags"];
  Status (*elapsed_milliseconds)(float*, Handle, Handle) = library["cuEventElapsedTime"];
};

inline const Driver& driver() {
  static const Driver functions;
  return functions;
}

/// A call that synchronizes the device, as freeing memory or opening a library may, breaks a graph
/// that another thread is capturing. Any number of threads may make such calls at once.
class SynchronizingCall {
 public:
  SynchronizingCall() {
    if (depth++ == 0) gate.lock_shared();
  }
  SynchronizingCall(const SynchronizingCall&) = delete;
  SynchronizingCall& operator=(const SynchronizingCall&) = delete;
  ~SynchronizingCall() {
    if (--depth == 0) gate.unlock_shared();
  }

 private:
  friend class Capturing;
  static inline std::shared_mutex gate;
  static inline thread_local int depth = 0;
  Busy busy_;
};

/// Keeps those calls out, if none is under way.
class Capturing {
 public:
  Capturing() : holds_(SynchronizingCall::depth == 0 && SynchronizingCall::gate.try_lock()) {
    if (holds_) ++SynchronizingCall::depth;
  }
  Capturing(const Capturing&) = delete;
  Capturing& operator=(const Capturing&) = delete;
  ~Capturing() {
    if (!holds_) return;
    --SynchronizingCall::depth;
    SynchronizingCall::gate.unlock();
  }

  explicit operator bool() const { return holds_; }

 private:
  Busy busy_;
  bool holds_;
};

/// One thread at a time loads a library, or prepares a call into one.
class LibrarySetup {
  static inline Mutex mutex;
  SynchronizingCall call_;
  std::scoped_lock<Mutex> lock_{mutex};
};

inline void check(Status status, std::string_view action) {
  if (status == 0) return;
  constexpr Status out_of_memory = 2;
  const char* cause = nullptr;
  driver().error_string(status, &cause);
  fail(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
       "CUDA cannot {}: {}", action, cause ? cause : "unknown error");
}

/// Owns a handle of the driver or of a library.
class Owned {
 public:
  explicit Owned(Status (*destroy)(Handle)) : destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (!handle_ || is_inherited(Backend::cuda)) return;
    const SynchronizingCall call;
    destroy_(handle_);
  }
  Handle* receive() { return &handle_; }
  operator Handle() const { return handle_; }

 private:
  Status (*destroy_)(Handle);
  Handle handle_ = nullptr;
};

inline void enter(Handle context) {
  refuse_if_inherited(Backend::cuda);
  check(driver().set_context(context), "use the device");
}

/// For a destructor.
inline void enter_quietly(Handle context) {
  if (!is_inherited(Backend::cuda)) driver().set_context(context);
}

/// One that does not wait for the legacy default stream.
inline void create_stream(Owned& stream) {
  constexpr unsigned non_blocking = 1;
  check(driver().create_stream(stream.receive(), non_blocking), "create a stream");
}

}  // namespace turnout::cuda
