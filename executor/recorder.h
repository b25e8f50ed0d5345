#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "base/mutex.h"
#include "base/stopwatch.h"
#include "base/telemetry.h"
#include "base/thread_slot.h"
#include "executor/route.h"

namespace turnout {

/// One timed launch or copy.
struct TimedStep {
  const Plan::Step* step;
  double start_us;  // since the plan was loaded
  double microseconds;
  int64_t operations, bytes, predicted_nanoseconds;
};

/// Collects the Telemetry of one plan, from any thread. It counts by step, and names things only
/// when it is read.
class Recorder {
 public:
  explicit Recorder(const Plan& plan);

  /// `borrowed` is its working memory that `reserve` has not counted, by device.
  void note_run(const Route& route, bool was_recorded, std::span<const int64_t> borrowed);
  void note_steps(std::span<const Plan::Step* const> steps);
  void note_times(std::span<const TimedStep> events);
  void note_transfers(int64_t to_device, int64_t to_host);
  /// Counts `bytes` more on `device`, or fewer if negative. Refuses to go beyond its limit.
  void reserve(int device, int64_t bytes);

  Telemetry read() const;
  void reset();

  /// The events of timed runs since the last call. Before the first call none are kept.
  std::vector<TimedStep> take_events();
  double now_us() const { return clock_.milliseconds() * 1e3; }

  std::atomic<bool> times_kernels = false;

 private:
  /// The counts of one thread, or of a few.
  struct Counts {
    int64_t launches = 0, cache_hits = 0, bytes_to_device = 0, bytes_to_host = 0;
    std::map<const Route*, int64_t> runs;
    std::vector<Telemetry::Kernel> by_step;
    std::array<std::pair<const Plan::Step*, int64_t>, 64> recent{};  // a ring, with their times
    std::vector<int64_t> borrowed;                                   // the most, by device
  };
  struct Share {
    Mutex mutex;
    std::unique_ptr<Counts> counts;
  };

  template <typename Change>
  void count(const Change& change);

  const Plan& plan_;
  Stopwatch clock_;
  mutable PerThread<Share> shares_;
  mutable Mutex mutex_;
  std::optional<std::vector<TimedStep>> events_;
  std::vector<int64_t> used_, peaks_;  // by device
};

}  // namespace turnout
