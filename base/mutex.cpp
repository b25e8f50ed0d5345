#include "base/mutex.h"

#include "base/cancellation.h"
#include "base/futex.h"

namespace turnout {
namespace {

constexpr uint32_t contended = 1;

uint32_t held() { return process_generation() << 1; }

}  // namespace

bool Mutex::try_lock() {
  Busy::enter();
  uint32_t seen = word_.load(std::memory_order_relaxed);
  if ((seen & ~contended) != held() && word_.compare_exchange_strong(seen, held())) return true;
  Busy::leave();
  return false;
}

uint32_t Mutex::contend() {
  const uint32_t wanted = held() | contended;
  return (word_.exchange(wanted) | contended) == wanted ? wanted : 0;
}

void Mutex::lock() {
  // Most are held for less time than it takes to fall asleep.
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (try_lock()) return;
  }
  Busy::enter();
  while (const uint32_t word = contend()) futex::wait(word_, word);
}

void Mutex::unlock() {
  if (word_.exchange(0) & contended) futex::wake(word_, 1);
  Busy::leave();
}

void SlowMutex::lock() {
  if (try_lock()) return;
  const Busy busy;
  while (const uint32_t word = contend()) {
    {
      const Idle idle;
      futex::wait(word_, word, std::chrono::milliseconds(10));
    }
    stop_if_cancelled();
  }
  Busy::enter();
}

void ConditionVariable::sleep(uint32_t seen, std::chrono::nanoseconds most) {
  const Idle idle;
  ++sleepers_;
  futex::wait(changes_, seen, most);
  --sleepers_;
}

void ConditionVariable::notify_one() {
  ++changes_;
  if (sleepers_ != 0) futex::wake(changes_, 1);
}

void ConditionVariable::notify_all() {
  ++changes_;
  if (sleepers_ != 0) futex::wake(changes_);
}

}  // namespace turnout
