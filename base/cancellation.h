// Ways to stop a run from outside. A run looks between the passes of a loop, not within a kernel.
#pragma once

#include <atomic>
#include <cstdint>

namespace turnout {

class Canceller {
 public:
  /// While it lives, a later `cancel` makes the runs of this thread throw `ErrorCode::cancelled`.
  class Watch {
   public:
    explicit Watch(const Canceller& canceller) : Watch(canceller, canceller.count()) {}
    /// For work that was asked for earlier, when `count` was `since`.
    Watch(const Canceller& canceller, int64_t since);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    bool is_cancelled() const;

   private:
    const Canceller& canceller_;
    int64_t since_;
    const Watch* outer_;
  };

  /// It may be called from any thread, and from a signal handler.
  void cancel() noexcept { ++count_; }
  int64_t count() const { return count_; }

 private:
  std::atomic<int64_t> count_ = 0;
};

/// For an interpreter that embeds Turnout: `check` is called often by each thread that loops or
/// waits for another's evaluation, and what it throws ends that work.
void set_interrupt_check(void (*check)());

/// Throws if the work of this thread is to stop.
void stop_if_cancelled();

}  // namespace turnout
