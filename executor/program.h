#pragma once

#include <algorithm>
#include <future>
#include <mutex>
#include <span>

#include "executor/picker.h"
#include "executor/run_options.h"
#include "executor/workers.h"

namespace turnout {

class Lane;

struct StepTime {
  const Plan::Step* step;
  double microseconds;
  int64_t work;
};

/// Runs a Plan. Several threads may call `run` at once. A run with sizes that were seen before
/// allocates no device memory and replays what was recorded then.
class Program {
 public:
  Program(Plan plan, std::vector<std::shared_ptr<Device>> devices);
  ~Program();

  const Plan& plan() const { return loaded_.plan; }
  const std::vector<std::shared_ptr<Device>>& devices() const { return loaded_.devices; }

  /// The one that is best at typical sizes.
  const Route& main_route() const {
    return *std::ranges::find_if(loaded_.routes, &Route::is_allowed);
  }

  /// Inputs and outputs are in the order of the plan's ports.
  std::vector<Array> run(std::span<const Array> inputs) const;
  /// An input that the plan expects on the host may be on a GPU instead.
  std::vector<DeviceArray> run(std::span<const DeviceArray> inputs,
                               const RunOptions& options) const;
  /// Starts `request`, which calls `run`, and returns at once. A few requests run together, so that
  /// one's copies overlap another's kernels. The program outlives them all.
  template <typename Request>
  auto submit(Request request) const {
    const auto task =
        std::make_shared<std::packaged_task<decltype(request())()>>(std::move(request));
    auto result = task->get_future();
    workers_.add([task] { (*task)(); });
    return result;
  }

  /// Frees the host's copy of the weights that only GPUs read. `plan()` then lacks them.
  void drop_uploaded_constants() { loaded_.drop_uploaded_constants(); }
  /// Before its first run, makes it share a sequence of random numbers with other programs.
  void count_runs_with(std::shared_ptr<RunCounter> runs) { runs_ = std::move(runs); }

  /// Runs until the route for these inputs is chosen and recorded. Those runs are not counted.
  void warm_up(std::span<const DeviceArray> inputs) const;
  /// The route that the next run on these inputs would take.
  const Route& route_for(std::span<const Array> inputs) const;
  /// Runs once, then times each step that has work to do by itself.
  std::vector<StepTime> time_steps(std::span<const Array> inputs) const;
  /// The same, with the least of so many `rounds`.
  std::vector<StepTime> time_steps(std::span<const DeviceArray> inputs, int rounds) const;

  Recorder& recorder() const { return loaded_.recorder; }

 private:
  struct IdleLanes {
    Mutex mutex;
    std::vector<std::unique_ptr<Lane>> lanes;
  };

  std::unique_ptr<Lane> take_lane() const;
  Picker::Situation situation_of(std::span<const DeviceArray> inputs, Lane& lane) const;
  Picker::Situation situation_of(std::span<const DeviceArray> inputs) const;
  std::vector<DeviceArray> run_in(std::unique_ptr<Lane>& lane, std::span<const DeviceArray> inputs,
                                  const RunOptions& options) const;

  LoadedPlan loaded_;
  mutable Picker picker_;
  bool takes_draws_;
  std::shared_ptr<RunCounter> runs_ = std::make_shared<RunCounter>();
  mutable PerThread<IdleLanes> idle_;
  mutable Workers workers_;  // last, so that its jobs end before the rest goes
};

std::vector<DeviceArray> on_host(std::span<const Array> arrays);

}  // namespace turnout
