#include "base/cancellation.h"

#include <utility>

#include "base/error.h"
#include "base/process.h"

namespace turnout {
namespace {

thread_local const Canceller::Watch* innermost = nullptr;
std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

Canceller::Watch::Watch(const Canceller& canceller, int64_t since)
    : canceller_(canceller), since_(since), outer_(std::exchange(innermost, this)) {}

Canceller::Watch::~Watch() { innermost = outer_; }

bool Canceller::Watch::is_cancelled() const {
  for (const Watch* watch = this; watch; watch = watch->outer_) {
    if (watch->canceller_.count() != watch->since_) return true;
  }
  return false;
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void stop_if_cancelled() {
  if (innermost && innermost->is_cancelled()) fail(ErrorCode::cancelled, "the run was cancelled");
  if (is_stop_wanted()) {
    const Idle idle;  // which waits here until the fork is over
  }
  if (void (*const check)() = interrupt_check) check();
}

}  // namespace turnout
