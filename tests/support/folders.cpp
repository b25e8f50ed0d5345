// What the user's audits have found must not affect a test, nor a test's findings the user.
#include <cstdlib>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

class OwnFolders : public testing::Environment {
 public:
  void SetUp() override {
    const std::filesystem::path& root = root_.emplace().path();
    setenv("TURNOUT_STATE_DIR", (root / "state").c_str(), 1);
    setenv("TURNOUT_CACHE_DIR", (root / "cache").c_str(), 0);
  }
  void TearDown() override { root_.reset(); }

 private:
  std::optional<TemporaryFolder> root_;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): how GoogleTest registers an environment
[[maybe_unused]] const auto* const folders = testing::AddGlobalTestEnvironment(new OwnFolders);

}  // namespace
}  // namespace turnout::test
