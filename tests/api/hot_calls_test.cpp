// A repeated shape gets its own plan, on any device.
#include <fcntl.h>
#include <turnout/turnout.h>
#include <unistd.h>

#include <fstream>

#include "base/log.h"
#include "base/stopwatch.h"
#include "tests/api/lazy_test.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

/// Sends the log to a file, which can be read meanwhile.
class WatchedLog {
 public:
  WatchedLog() {
    const int file = creat(path_.c_str(), S_IRUSR | S_IWUSR);
    dup2(file, STDERR_FILENO);
    close(file);
    set_log_level(LogLevel::info);
  }
  WatchedLog(const WatchedLog&) = delete;
  WatchedLog& operator=(const WatchedLog&) = delete;
  ~WatchedLog() {
    set_log_level(LogLevel::warning);
    dup2(before_, STDERR_FILENO);
    close(before_);
  }

  bool has(std::string_view text) const {
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) {
      if (line.find(text) != std::string::npos) return true;
    }
    return false;
  }

 private:
  TemporaryFolder folder_;
  std::filesystem::path path_ = folder_.path() / "log";
  int before_ = dup(STDERR_FILENO);
};

using HotCalls = Lazy;

TEST_P(HotCalls, ARepeatedShapeIsCompiledInTheBackground) {
  release_memory();
  const auto check = [&](const Tensor& x) {
    EXPECT_EQ(sum(max(x * x, Extents{0})).item(), 9 * 500);
    EXPECT_EQ(sum(x).item(), 3 * 500 * static_cast<int64_t>(x.shape()[0]));
  };
  const Tensor hot = full({2000, 500}, 3, DType::f32).to(GetParam()) + 0;
  const Tensor other = full({1999, 500}, 3, DType::f32).to(GetParam()) + 0;
  eval({hot, other});
  check(other);
  const int64_t compilations = statistics().compilations;
  const WatchedLog log;
  for (const Stopwatch clock; !log.has("a repeated call has its own plan");) {
    ASSERT_LT(clock.milliseconds(), 120'000);
    for (int i = 0; i < 20; ++i) check(hot);
  }
  for (const Tensor& x : {hot, other, hot}) check(x);
  EXPECT_EQ(statistics().compilations, compilations);
}

INSTANTIATE_TEST_SUITE_P(, HotCalls, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace turnout::test
