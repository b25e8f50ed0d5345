// The options of lazy work. Those of a model are given to `load`.
#pragma once

#include <functional>

#include "base/options.h"

namespace turnout {

namespace lazy {
struct Settings;
}

/// Sets the options that it cares about, as in `[](Options& o) { o.device = "auto"; }`. The others
/// stay as the scopes around it have them. Those that only a model takes are refused.
using OptionChanges = std::function<void(Options&)>;

/// The operations that this thread records while it lives are compiled with these options, wherever
/// they are evaluated. Scopes nest.
class OptionsScope {
 public:
  explicit OptionsScope(const OptionChanges& changes);
  /// Replaces all options. Null stands for the defaults.
  explicit OptionsScope(const lazy::Settings* settings);
  OptionsScope(const OptionsScope&) = delete;
  OptionsScope& operator=(const OptionsScope&) = delete;
  ~OptionsScope();

 private:
  const lazy::Settings* outer_;
};

}  // namespace turnout
