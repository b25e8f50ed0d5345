#include "kernels/cache.h"

#include "planner/audit/findings.h"
#include "tools/cli/commands.h"
#include "tools/cli/table.h"
#include "tools/common/json.h"

namespace turnout::tools {

void clear_cache() {
  const std::filesystem::path folder = kernels::Cache::default_folder();
  for (const Records& records : Records::all_in(folder)) {
    with_context("an audit's findings cannot be kept", [&] { audit::rescue_bars(records); });
    // The two folders may be one.
    std::error_code absent;
    const bool keeps_bars = std::filesystem::equivalent(folder, audit::state_folder(), absent);
    for (const std::string& name : records.names()) {
      if (!keeps_bars || !audit::names_bar(name)) records.erase(name);
    }
  }
  kernels::Cache(folder).shrink_to(0);
}

void print_cache(bool json) {
  const std::string folder = kernels::Cache::default_folder();
  const std::string state = audit::state_folder();
  const auto [kernels, bytes] = kernels::Cache(folder).usage();
  const int64_t limit = kernels::Cache::limit();
  if (json) {
    const Json report = {{"folder", folder},
                         {"kernels", kernels},
                         {"bytes", bytes},
                         {"limit_bytes", limit},
                         {"state_folder", state}};
    fmt::print("{}\n", to_text(report));
    return;
  }
  fmt::print("folder  {}\nsize    {} in {} kernels\nlimit   {}\naudits  {}\n",
             folder.empty() ? "none" : folder, size_text(bytes), kernels, size_text(limit),
             state.empty() ? "none" : state);
}

}  // namespace turnout::tools
