#pragma once

#include <memory>

#include "kernels/builder.h"

namespace turnout::kernels {

/// An array that the threads of one group share.
struct SharedArray {
  std::string name;
  Type element;
  int64_t count;
};

/// What the GPU schedules need of CUDA and of Vulkan. A task is one group of threads.
class GpuBuilder : public Builder {
 public:
  /// The widest access that the schedules use.
  static constexpr int vector_lanes = 4;

  using Builder::Builder;

  /// Makes the kernel take its arguments from a table. It must come before all else.
  void find_member_of_batch();

  /// Writes the kernel, which calls `body` with the number of its task and of its thread.
  Launch finish(const Size& tasks, int group_size, const Size& work,
                const std::function<void(const Register& task, const Register& thread)>& body);

  SharedArray allocate_shared(Type element, int64_t count);
  virtual Register load_shared(const SharedArray& array, const Register& position) = 0;
  virtual void store_shared(const SharedArray& array, const Register& position,
                            const Register& value) = 0;
  virtual void barrier() = 0;

 protected:
  enum class Coordinate : std::uint8_t { thread, group_x, group_y, grid_width };
  /// As a u32.
  virtual Register coordinate(Coordinate which) = 0;
  /// The word at `position` of those that the launch passes.
  virtual Register parameter(int position) = 0;
  virtual std::string frame(int parameters, int group_size) const = 0;

  std::vector<SharedArray> shared_;

 private:
  Register argument(int position) final;
  Register group_number();

  struct Member {
    Register first_task;
    Pointer arguments;
  };
  std::optional<Member> member_;
};

std::unique_ptr<GpuBuilder> make_cuda_builder(DType index_type);
std::unique_ptr<GpuBuilder> make_vulkan_builder(DType index_type);

/// A builder with 32-bit indices, which are faster, unless the sizes in `request` are declared to
/// exceed them. Where they have no bound, `routine` gains a requirement that they fit.
std::unique_ptr<GpuBuilder> make_gpu_builder(const Request& request, Routine& routine);

/// Adds to `routine` a requirement that no thread loops more often than the driver allows.
void limit_loop_passes(const Target& target, const Size& passes, Routine& routine);

}  // namespace turnout::kernels
