#pragma once

#include "tools/cli/profile.h"
#include "tools/inspect/inspection.h"

namespace turnout::tools {

/// What is known of a plan's steps without a clock: what each is, and the least time that it needs.
class StepCosts {
 public:
  /// `inspection` outlives it.
  explicit StepCosts(const Inspection& inspection);

  /// The steps of a device that is not added have no floor.
  void add_device(const std::string& name, const Target& target, const Rates& rates);

  /// One launch, with its predicted time, its `operations` and its `bytes` at the sizes of a run.
  ProfiledStep of(const Plan& plan, const Plan::Step& step, int64_t nanoseconds, int64_t operations,
                  int64_t bytes) const;

 private:
  using Key = std::pair<std::string, std::string>;  // a node and its kernel

  struct Machine {
    Rates rates;
    /// The rate of the unit that computes a group's types, as a multiple of that of f32.
    std::map<Key, double> units;
  };

  const Inspection& inspection_;
  std::map<Key, std::string> labels_;
  std::map<std::string, Machine> devices_;
};

/// The steps of the route taken, with their predicted times in place of measured ones.
std::vector<ProfiledStep> predict_steps(const Inspection& inspection);

}  // namespace turnout::tools
