#pragma once

#include <set>
#include <span>

#include "executor/plan.h"

namespace turnout {

/// One way to run a plan. A plan without `route` steps has one, of all its steps.
struct Route {
  std::string name;
  std::span<const Plan::Step> steps;
  std::span<const Requirement> requirements;
  bool is_allowed = true;
  std::set<int> devices;      // those with work to do
  std::vector<bool> buffers;  // whether it uses each
  /// By input: the copy to a device that is all that reads it on the host, or null.
  std::vector<const Plan::Step*> uploads;
  /// By output: the copy from a device that is all that writes it on the host, or null.
  std::vector<const Plan::Step*> downloads;
  /// By buffer: the input of which it is such a copy, or ~output for one of an output. An array
  /// that the caller has on the device can take the place of both.
  std::vector<int> copied_ports;
  static constexpr int no_port = INT32_MIN;
  /// The GPU that does everything, if the host has no part but those copies. Otherwise 0.
  int sole_gpu = 0;
  /// By buffer: the `bind` step after which its size is known, or null if the inputs determine it.
  std::vector<const Plan::Step*> binders;
};

std::vector<Route> routes_of(const Plan& plan);

/// The time that `steps` are predicted to take. Both branches count half, and a loop of unknown
/// length a few passes.
double predict_nanoseconds(const Plan& plan, std::span<const Plan::Step> steps,
                           const SymbolValues& symbols);

}  // namespace turnout
