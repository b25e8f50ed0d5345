#pragma once

#include <filesystem>

#include "contracts/binding_table.h"
#include "planner/destination.h"

namespace turnout {

/// The bounds on a kernel's error, in ulps, that `--precision` stands for.
constexpr double accurate_ulps = 64;
constexpr double fast_ulps = 131072;

struct CompileOptions {
  BindingTable bindings = BindingTable::built_in();
  /// Admits only kernels whose results repeat bit for bit.
  bool deterministic = false;
  /// Leaves the outputs on the device. An input whose planning has a `device` is already there.
  bool resident_outputs = false;
  /// By device, the most bytes of constants and working memory.
  std::map<std::string, int64_t> memory_limits;
  /// Where compiled kernels are kept; empty for nowhere.
  std::filesystem::path cache_folder;
  /// Admits only kernels whose contracts state at most this error.
  double max_ulps = accurate_ulps;
  /// Keeps the routed graphs in the plan.
  bool outlines = false;
};

}  // namespace turnout
