#include "api/step_guard.h"

#include <algorithm>

#include "executor/allocator.h"
#include "lazy/evaluation.h"
#include "turnout/operations.h"

namespace turnout::optim {
namespace {

Tensor placed(Allocator& place, DType dtype, const Extents& shape, const Extents& values) {
  return lazy::holding(place.upload(Array::of_integers(dtype, shape, values)), &place);
}

}  // namespace

Tensor StepGuard::has_failed(const Tensors& gradients, Allocator& place) {
  causes_.clear();
  Verdict::Flags flags;
  for (const Tensor& gradient : gradients) {
    const std::optional<DeviceArray>& value = gradient.state()->value;
    if (!value || !value->verdict || std::ranges::count(causes_, value->verdict) != 0) continue;
    causes_.emplace_back(value->verdict)->add_flags(*place.device(), flags);
  }
  if (flags.has_failed) return placed(place, DType::boolean, {}, {1});
  Tensors open;
  for (const DeviceArray& own : flags.open) open.push_back(lazy::holding(own, &place));
  if (!no_ || no_->state()->pin != &place) {
    no_ = placed(place, DType::boolean, {}, {0});
    open.push_back(placed(place, DType::i64, {2}, {0, 0}));  // so that no later step compiles this
  }
  Tensor failed = *no_;
  for (const Tensor& own : open) {
    failed = logical_or(failed, any(own));
    lazy::evaluate({failed}, lazy::Waiting::nowhere);
  }
  return failed;
}

void StepGuard::count_step(Allocator& place) {
  if (Verdict::Pointer step = Verdict::of(place.device()->queue().last(), std::move(causes_)))
    open_steps_.push_back(std::move(step));
  causes_.clear();
}

int64_t StepGuard::take_skipped_steps(bool waits) {
  int64_t skipped = 0;
  std::erase_if(open_steps_, [&](const Verdict::Pointer& step) {
    if (!waits && step->is_open()) return false;
    skipped += step->has_failed() ? 1 : 0;
    return true;
  });
  return skipped;
}

}  // namespace turnout::optim
