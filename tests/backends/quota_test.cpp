#include "backends/cpu/quota.h"

#include <climits>

#include "base/writing.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

int quota_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    write_file(root.path() / name, text);
  }
  return cpu::processor_quota(root.path());
}

TEST(ProcessorQuota, IsTheLeastOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_with({}), INT_MAX);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            INT_MAX);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/a/b\n"},
                        {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            1);
}

}  // namespace
}  // namespace turnout::test
