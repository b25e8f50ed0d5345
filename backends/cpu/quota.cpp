#include "backends/cpu/quota.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

namespace turnout::cpu {
namespace {

/// Version 2 has both numbers in one file, and "max" for no limit. Version 1 has -1 for that.
int64_t quota_in(const std::filesystem::path& group) {
  int64_t time = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? ((time - 1) / period) + 1 : INT_MAX;
}

}  // namespace

int processor_quota(const std::filesystem::path& root) {
  int64_t quota = INT_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, name; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // A container sees its own group at the top, whatever the host calls it.
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    quota = std::min(quota, quota_in(group));
    for (const std::filesystem::path& part : std::filesystem::path(name).relative_path())
      quota = std::min(quota, quota_in(group /= part));
  }
  return static_cast<int>(quota);
}

}  // namespace turnout::cpu
