// Where the runs of a program meet the caller's GPU memory and streams.
#pragma once

#include <dlpack/dlpack.h>

#include <deque>

#include "executor/program.h"
#include "executor/verdict.h"

namespace turnout::runtime {

/// The runs of one program that returned before they had ended.
class QueuedRuns {
 public:
  /// For the working memory of those on `device`.
  Allocator& allocator_on(const std::shared_ptr<Device>& device);
  void add(std::span<const DeviceArray> results);
  /// Waits for them all, and throws the first failure since the last call.
  void finish();

 private:
  void drop_settled();

  Mutex mutex_;
  std::map<const Device*, std::shared_ptr<Allocator>> allocators_;
  std::deque<Verdict::Pointer> verdicts_;
  std::exception_ptr failure_;
};

/// The caller's side of one run.
class Stream {
 public:
  Stream(const Program& program, void* handle)
      : program_(program), handle_(reinterpret_cast<int64_t>(handle)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Unless the run is handed over, waits until the GPU is done with the caller's memory.
  ~Stream();

  /// One in host memory that is not row-major is copied.
  DeviceArray input(const DLTensor& tensor);
  /// It must overlap none of the tensors so far.
  DeviceArray output(const DLTensor& tensor);

  /// That of the tensors so far. Null if all are in host memory.
  const std::shared_ptr<Device>& gpu() const { return gpu_; }
  /// Makes the stream's later work follow the run.
  void hand_over();

 private:
  DeviceArray borrow(const DLTensor& tensor);
  void meet(const DLDevice& place);

  const Program& program_;
  int64_t handle_;
  std::shared_ptr<Device> gpu_;
  std::vector<DeviceArray> seen_;
  bool is_handed_over_ = false;
};

}  // namespace turnout::runtime
