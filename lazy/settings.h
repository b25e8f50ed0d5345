// The options under which an operation was recorded.
#pragma once

#include "executor/device_array.h"
#include "turnout/options.h"

namespace turnout::lazy {

/// Equal ones are one object, which is never freed. A null pointer stands for the defaults.
struct Settings {
  /// Its `device` is empty unless one was named, and its bound on errors is in `max_ulps`.
  Options options;
  std::vector<Allocator*> places;  // where unpinned work may run; with none, on the CPU
  const Settings* recorded;        // the same without `compute`, which is built into recipes
  const Settings* compiled;        // and without `device`: all that a plan on one device depends on
};

/// Those of the innermost OptionsScope on this thread.
const Settings* current_settings();

inline const Settings* recorded_part(const Settings* all) { return all ? all->recorded : nullptr; }
inline const Settings* compiled_part(const Settings* all) { return all ? all->compiled : nullptr; }
inline bool is_deterministic(const Settings* all) { return all && all->options.deterministic; }

/// The options of `outer` after `changes`. Throws if they make no sense for lazy work.
Options changed_options(const Settings* outer, const OptionChanges& changes);
/// Opens the devices and reads the contracts, the first time.
const Settings* settings_for(const Options& options);

/// For one plan that does the work of both. It is at least as accurate and as repeatable as each.
const Settings* strictest(const Settings* first, const Settings* second);

}  // namespace turnout::lazy
