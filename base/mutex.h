// The locks that Turnout uses in place of the standard ones, since they hold across a fork. A lock
// that a thread of the parent held while it was `Idle` is free in the child.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/process.h"

namespace turnout {

/// Its holder is `Busy`, and so is a thread that waits for it.
class Mutex {
 public:
  void lock();
  bool try_lock();
  void unlock();

 protected:
  /// Takes the lock, or else notes that a thread waits and returns the word to sleep on.
  uint32_t contend();

  std::atomic<uint32_t> word_ = 0;  // the holder's generation, and a bit for whether any wait
};

/// For a lock that is held through a run or a compilation. A thread that waits for it is `Idle`,
/// and `lock` throws as `stop_if_cancelled` does.
class SlowMutex : private Mutex {
 public:
  void lock();  // NOLINT(bugprone-derived-method-shadowing-base-method)
  using Mutex::try_lock;
  using Mutex::unlock;
};

/// A condition variable. A thread that waits is `Idle`.
class ConditionVariable {
 public:
  template <typename Lock, typename Predicate>
  void wait(Lock& lock, Predicate is_met) {
    while (!is_met()) wait_for(lock, std::chrono::hours(1));
  }

  /// It may return early.
  template <typename Lock>
  void wait_for(Lock& lock, std::chrono::nanoseconds most) {
    const uint32_t seen = changes_;
    lock.unlock();
    sleep(seen, most);
    lock.lock();
  }

  void notify_one();
  void notify_all();

 private:
  void sleep(uint32_t seen, std::chrono::nanoseconds most);

  std::atomic<uint32_t> changes_ = 0;
  std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace turnout
