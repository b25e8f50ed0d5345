#pragma once

#include <cmath>
#include <map>
#include <mutex>

#include "base/mutex.h"
#include "executor/loaded_plan.h"

namespace turnout {

/// Chooses among the routes of a plan, and remembers the choice. It starts with the one predicted
/// fastest, tries any that might be faster a few times, and keeps the fastest that it has seen.
class Picker {
 public:
  struct Situation {
    SymbolValues symbols;
    std::vector<const Device*> residence;  // by input; null for the host

    auto operator<=>(const Situation&) const = default;
  };

  explicit Picker(const LoadedPlan& loaded) : loaded_(loaded) {}

  struct Pick {
    std::size_t route;
    bool is_trial;  // whether its time should be observed
  };

  /// Throws if no route's requirements hold.
  Pick pick(const Situation& situation);
  void observe(const Situation& situation, std::size_t route, double nanoseconds);
  /// Avoids `route` for a while. Returns false, and avoids none, if no other is left.
  bool avoid(const Situation& situation, std::size_t route);

 private:
  struct Option {
    std::size_t route;
    double predicted;
    double fastest = INFINITY;
    int trials = 0;
    int avoided_runs = 0;
  };
  using Options = std::vector<Option>;

  Options& options_for(const Situation& situation);
  Option* next_trial(Options& options) const;
  double predict(const Route& route, const Situation& situation) const;

  const LoadedPlan& loaded_;
  Mutex mutex_;
  std::map<Situation, Options> known_;  // each list by predicted time
};

/// Whether `route` can read this input where it is, on `device`.
bool reads_in_place(const LoadedPlan& loaded, const Route& route, std::size_t input,
                    const Device* device);

}  // namespace turnout
