#pragma once

#include <filesystem>

#include "base/options.h"
#include "contracts/binding_table.h"
#include "planner/destination.h"

namespace turnout {

/// The user's options, and what a compilation needs beside them.
struct CompileOptions : Options {
  BindingTable bindings = BindingTable::built_in();
  /// Leaves the outputs on the device. An input that has a `device` attribute is already there.
  bool resident_outputs = false;
  /// Where compiled kernels are kept; empty for nowhere.
  std::filesystem::path cache_folder;
  /// Keeps the routed graphs in the plan.
  bool outlines = false;
  /// Has a draft list the schedules that its kernels could have.
  bool lists_schedules = false;
};

/// With the contracts that `options` names, and the user's cache.
CompileOptions compile_options(const Options& options);

}  // namespace turnout
