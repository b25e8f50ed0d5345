#pragma once

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// PTX's mbarriers, by which the threads that fill a ring of stages and those that read it wait for
/// each other. A `count` numbers the fillings of all stages in turn.
class StageBarriers {
 public:
  static constexpr int vectors = 64;  // of shared memory

  /// They lie in `array` from the position `start` on.
  StageBarriers(GpuBuilder& builder, SharedArray array, int start, int stages)
      : builder_(builder), array_(std::move(array)), start_(start), stages_(stages) {}

  /// Every thread of the group must come here.
  void initialize(int filling_threads, int reading_warps);

  Register stage_of(const Register& count) const;
  void await_empty(const Register& count);
  /// Reports this thread's share once the copies that it has started have arrived.
  void fill_after_copies(const Register& count);
  void await_full(const Register& count);
  /// Reports that this warp has read the stage, if `condition` holds.
  void empty(const Register& count, const Register& condition);

 private:
  enum class State : std::uint8_t { full, empty };

  Register address_of(const Register& stage, State state) const;
  void await(const Register& count, State state);

  GpuBuilder& builder_;
  SharedArray array_;
  int start_, stages_;
};

}  // namespace turnout::kernels
