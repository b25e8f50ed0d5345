#pragma once

#include <filesystem>
#include <functional>

#include "executor/devices.h"
#include "executor/program.h"

namespace turnout {

using OpenDevice = std::function<std::shared_ptr<Device>(std::string_view name)>;

struct OpenOptions {
  /// `auto`, for those of the plan's devices that are present, free and fit, or a comma list in
  /// which each stands for one of its backend.
  std::string device = "auto";
  int threads = 0;
  MemoryLimits memory_limits;
  OpenDevice open;  // in place of `open_device`
  bool mmap = false;
};

/// Loads the plan in a file that suits the devices best, without its routes that need others.
std::unique_ptr<Program> open_plan(const std::filesystem::path& path,
                                   const OpenOptions& options = {});
/// The same among the plans of a file that has been read.
std::unique_ptr<Program> open_best_of(const std::vector<Plan>& plans, const OpenOptions& options);

}  // namespace turnout
