#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/telemetry.h"
#include "executor/route.h"

namespace turnout {

/// Collects the Telemetry of one plan, from any thread. It counts by step, and names things only
/// when it is read.
class Recorder {
 public:
  explicit Recorder(const Plan& plan);

  void note_run(const Route& route, bool was_recorded);
  /// `microseconds` is empty unless the steps were timed.
  void note_steps(std::span<const Plan::Step* const> steps, std::span<const double> microseconds);
  void note_transfers(int64_t to_device, int64_t to_host);
  /// Counts `bytes` more on `device`, or fewer if negative. Refuses to go beyond its limit.
  void reserve(int device, int64_t bytes);

  Telemetry read() const;
  void reset();

  std::atomic<bool> times_kernels = false;

 private:
  const Plan& plan_;
  mutable std::mutex mutex_;
  Telemetry totals_;
  std::vector<Telemetry::Kernel> by_step_;
  std::array<const Plan::Step*, 64> recent_{};  // a ring, by the count of launches
  std::vector<int64_t> used_, peaks_;           // by device
};

}  // namespace turnout
