// Which device runs unpinned work, where the options allow several.
//
// Work goes where it ends soonest, counting the moves of operands that are not there. That alone
// would keep a loop on the CPU for ever if one pass saves less on a GPU than the move costs, though
// the move is paid only once. So what a device would have saved is credited to it, and once that
// covers a sixteenth of the move, the work goes there.
#pragma once

#include "executor/allocator.h"
#include "lazy/settings.h"
#include "lazy/trace.h"

namespace turnout::lazy {

/// What is known about the work of one structure and of similar sizes, on each device.
class Ledger {
 public:
  struct Choice {
    std::size_t device;  // among the places of the settings
    bool needs_price;    // if so, nothing is chosen yet: call `set_price`, and ask again
    bool is_trial;       // whether the run should be waited for, so that it can be observed
    bool is_obvious =
        false;  // if so, neither the run nor the reads of its results need be reported
  };

  /// With `waits`, the host does nothing else until the work is done.
  static std::shared_ptr<Ledger> of(const Collected& found, const Settings& settings, bool waits);
  static void forget_all();

  Ledger(const Settings& settings, bool waits);

  Choice choose(const Tensors& leaves);
  /// The planner's prediction for a run, with its operands in place.
  void set_price(std::size_t device, double seconds, const Rates& rates);
  /// The time from the start of a run to its end.
  void observe(std::size_t device, double seconds);
  /// The host has asked for a result.
  void note_read(int64_t bytes);
  /// Leaves the device out for a while. Returns false, and avoids none, if no other is left.
  bool avoid(std::size_t device);

 private:
  static constexpr int enough_samples = 5;

  struct Candidate {
    const Allocator* place;
    bool is_gpu;
    double link_seconds, link_bytes_per_second;
    std::optional<double> predicted;
    double doubt = 3;  // how far that may be too high
    std::array<double, enough_samples> samples{};
    int64_t runs = 0;    // the first is slow, and gives no sample
    double seconds = 0;  // of a run, hoping for the best while samples are few
    double credit = 0;   // what it has saved or would have saved, less the moves that this paid for
    double markup = 1;   // on the price of a move, which grows while moves do not last
    double idle_seconds = 0;
    int avoided_runs = 0;
    // Of the choice in progress.
    double each_run = 0, once = 0, whole_move = 0;
  };

  static double transfer_seconds(const Candidate& candidate, double transfers, double bytes);
  void update_seconds(Candidate& candidate) const;
  void estimate(Candidate& candidate, const Tensors& leaves) const;
  /// The one for which `cost` is least, among those that are not avoided.
  template <typename Cost>
  Candidate& cheapest(Cost cost, const Candidate* other_than = nullptr);
  Candidate& settle(Candidate& nearest, Candidate& best);

  Mutex mutex_;
  bool waits_, is_deterministic_;
  std::vector<Candidate> candidates_;
  std::atomic<int> obvious_runs_ = 0;  // that go to `host_` before the next comparison
  std::atomic<std::size_t> host_ = 0;
  Candidate* moved_to_ = nullptr;  // by the last choice
  double last_move_ = 0;
  std::atomic<int64_t> new_reads_ = 0, new_bytes_read_ = 0;
  double reads_ = 0, bytes_read_ = 0;  // of a run, lately
};

}  // namespace turnout::lazy
