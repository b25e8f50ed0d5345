#pragma once

#include "executor/verdict.h"
#include "turnout/tensor.h"

namespace turnout::optim {

/// An update overwrites its state, and is queued before the host knows whether the gradients have
/// failed. So the GPU itself looks, and then keeps the old values.
class StepGuard {
 public:
  /// A boolean at `place`: whether any of `gradients`, which have values, has failed.
  Tensor has_failed(const Tensors& gradients, Allocator& place);
  /// Notes that the step of the last `has_failed` is queued.
  void count_step(Allocator& place);
  /// The queued steps that have turned out to do nothing, since the last call. Without `waits`,
  /// those that the host has seen.
  int64_t take_skipped_steps(bool waits);

 private:
  std::optional<Tensor> no_;  // false, on the device of the last step
  std::vector<Verdict::Pointer> causes_;
  std::vector<Verdict::Pointer> open_steps_;
};

}  // namespace turnout::optim
