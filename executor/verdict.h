// Errors that are found after the call that queued the work has returned.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "executor/device_array.h"

namespace turnout {

struct Failure;

/// Whether queued work has failed. It travels with the results, and with all that is computed from
/// them, until one is read.
class Verdict {
 public:
  using Pointer = std::shared_ptr<Verdict>;
  struct Evidence {
    /// Called once the work has ended. What it throws is the failure.
    std::function<void()> examine;
    /// i64 elements that the work's GPU can read. Any but 0 means that it has failed.
    std::optional<DeviceArray> flags;
  };

  /// Of the work that ends at `end`, and reads results that have `causes`. Null if it cannot fail.
  static Pointer of(Event end, std::vector<Pointer> causes, Evidence evidence = {});

  /// As far as the host has seen.
  bool has_passed() const { return state_ == State::passed; }
  bool is_open() const { return state_ == State::open; }
  /// It waits.
  bool has_failed();
  /// Waits, and throws the failure if there is one.
  void raise();

  /// For work that is to do nothing after a failure, without the host waiting to learn of one.
  struct Flags {
    bool has_failed = false;
    std::vector<DeviceArray> open;  // as in `Evidence`
    std::vector<const Verdict*> visited;
  };
  /// Adds what tells on `device` whether this has failed. A failure is then raised by its thread's
  /// next read of anything, since the results of that work will not carry it.
  void add_flags(const Device& device, Flags& flags);

  Verdict(Event end, std::vector<Pointer> causes, Evidence evidence);

 private:
  enum class State : std::uint8_t { open, passed, failed };

  void settle();

  Event end_;
  std::atomic<State> state_ = State::open;
  Mutex mutex_;
  std::vector<Pointer> causes_;
  Evidence evidence_;
  uint64_t thread_;
  bool is_urgent_ = false;
  std::shared_ptr<Failure> failure_;
};

/// Makes `results` ready at `end`. Those that are `independent` get the verdict `theirs`.
void stamp(std::span<DeviceArray> results, Event end, const std::vector<bool>& independent,
           const Verdict::Pointer& verdict, const Verdict::Pointer& theirs);

/// Throws for the failed work of this thread whose results have all died unread.
void raise_unread_failures();
/// Waits for all work that may fail, and throws for any failure that has not been raised yet.
void raise_all_failures();
/// The same with a warning. It is called at the exit.
void report_all_failures();

}  // namespace turnout
