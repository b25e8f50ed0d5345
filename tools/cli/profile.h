#pragma once

#include "tools/cli/model.h"
#include "tools/common/json.h"

namespace turnout::tools {

/// All launches of one step in a run. The times are medians over the timed runs.
struct ProfiledStep {
  std::string node, label, kernel, device;
  int64_t launches = 0;
  double start_us = 0;  // of the first launch, since the run began
  double microseconds = 0, predicted_us = 0, floor_us = 0;
  int64_t operations = 0, bytes = 0;
};

struct Roof {
  double operations_per_second, bytes_per_second;
  double wide_operations_per_second;  // of 64-bit types
};

struct Profile {
  SymbolValues sizes;
  std::string route;
  double median_ms = 0;                // of whole runs, without timers
  std::vector<ProfiledStep> steps;     // in the order of their first launches
  std::vector<ProfiledStep> timeline;  // each launch of one run
  std::map<std::string, Roof> roofs;   // by device
};

Json to_json(const ProfiledStep& step);
/// Without the timeline.
Json to_json(const Profile& profile);

Profile profile_model(const ModelFlags& model, const InputFlags& inputs, double seconds = 0.5);

/// Adds the flags and the action of `turnout profile`. `model` outlives the command.
void define_profile(CLI::App& command, const ModelFlags& model);

}  // namespace turnout::tools
