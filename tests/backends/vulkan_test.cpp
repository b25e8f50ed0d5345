// What the Vulkan device does at the edges of the specification.
#include <cstdlib>

#include "backends/abi.h"
#include "backends/vulkan/submissions.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

Command copy_of(const Memory& source, const Memory& destination, int64_t bytes) {
  return {.kind = CommandKind::copy, .arguments = {{&source}, {&destination}, {nullptr, bytes}}};
}

/// Each test has a device of its own, since it changes limits and provokes errors.
class Vulkan : public DeviceTest {
 protected:
  void SetUp() override {
    open({"vulkan", "vulkan"});
    if (IsSkipped()) return;
    device_ = open_device("vulkan");
    for (std::unique_ptr<Memory>& block : blocks_) {
      block = device_->allocate(256, Access::device_only);
      device_->upload(*block, 0, Bytes::copy_of(&block == blocks_.data() ? "full" : "none"));
    }
  }

  std::string content_of(int block) const {
    const Bytes bytes = Bytes::allocate(4);
    device_->download(*blocks_.at(block), bytes);
    return std::string(bytes.text());
  }

  /// The second copy reads what the first writes.
  std::vector<Command> relay(bool with_barrier) const {
    std::vector commands = {copy_of(*blocks_[0], *blocks_[1], 4),
                            copy_of(*blocks_[1], *blocks_[2], 4)};
    if (!with_barrier) commands[1].follows.emplace();
    for (Command& command : commands) command.nanoseconds = 1000;
    return commands;
  }

  std::array<std::unique_ptr<Memory>, 3> blocks_;
};

TEST(VulkanWaves, PutIndependentChainsSideBySide) {
  const auto after = [](int64_t name, std::optional<std::vector<int>> follows) {
    return Command{.tasks = name, .follows = std::move(follows)};
  };
  const vulkan::Waves waves({after(0, std::nullopt), after(1, {{0}}), after(2, {{1}}),
                             after(3, {{0}}), after(4, {{3}}), after(5, std::nullopt)});
  std::vector<int64_t> names;
  for (const Command& command : waves.commands) names.push_back(command.tasks);
  EXPECT_THAT(names, testing::ElementsAre(0, 1, 3, 2, 4, 5));
  EXPECT_THAT(waves.numbers, testing::ElementsAre(0, 1, 1, 2, 2, 3));
}

TEST_F(Vulkan, CopiesNothingWithoutAnError) {
  device_->run(*device_->record({copy_of(*blocks_[0], *blocks_[1], 0)}));
  EXPECT_EQ(content_of(1), "none");
}

TEST_F(Vulkan, SmallBlocksThatComeAndGoNeverOverlap) {
  std::vector<std::unique_ptr<Memory>> blocks(6000);  // more than some drivers allow allocations
  const auto bytes_of = [](std::size_t i) { return int64_t{1} << (2 + (i % 10)); };
  for (const std::size_t every : {1, 3, 2}) {
    for (std::size_t i = 0; i < blocks.size(); i += every) blocks[i].reset();
    for (std::size_t i = 0; i < blocks.size(); i += every) {
      blocks[i] = device_->allocate(bytes_of(i), Access::host_too);
      std::fill_n(blocks[i]->host, bytes_of(i), static_cast<std::byte>(i % 251));
    }
  }
  std::map<int64_t, int64_t> ends;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_EQ(
        std::count(blocks[i]->host, blocks[i]->host + bytes_of(i), static_cast<std::byte>(i % 251)),
        bytes_of(i));
    ends[blocks[i]->address] = blocks[i]->address + blocks[i]->size;
  }
  ASSERT_EQ(ends.size(), blocks.size());
  for (int64_t taken = 0; const auto& [start, end] : ends) {
    ASSERT_EQ(start % abi::buffer_alignment, 0);
    ASSERT_GE(start, std::exchange(taken, end));
  }
}

TEST_F(Vulkan, ARecordingThatFailsLeavesNothingToTheNext) {
  std::vector<Command> commands = relay(true);
  commands.push_back({.kind = CommandKind::library, .function = "none"});
  EXPECT_EQ(error_of([&] { device_->record(commands); }), "Vulkan has no library function 'none'");
  device_->run(*device_->record({copy_of(*blocks_[0], *blocks_[2], 4)}));
  EXPECT_EQ(content_of(1), "none");
  EXPECT_EQ(content_of(2), "full");
}

TEST_F(Vulkan, RefusesAKernelThatIsNotSpirv) {
  for (const std::string_view code : {"", "text", "\x03\x02\x23\x07+"}) {
    EXPECT_EQ(
        error_of([&] { device_->load(Bytes::copy_of(code), {}); }),
        fmt::format("expected a SPIR-V module as a kernel, found {} other bytes", code.size()));
  }
}

TEST_F(Vulkan, RefusesAGridThatIsTooHigh) {
  const Graph graph = graph_of("%x = input() : f32[n]   %y = multiply(%x, %x)   output %y");
  const std::unique_ptr<Program> program = load(graph);
  const std::unique_ptr<Module> module = device_->load(program->plan().code.at(0).bytes, {});
  device_->target().limits.max_groups = 1;
  EXPECT_THAT(error_of([&] { device_->record({{.module = module.get(), .tasks = UINT32_MAX}}); }),
              HasSubstr("a kernel needs 4294967295 groups, but vulkan:0 launches at most 1 by"));
}

/// These fail if the layer is asked to validate synchronization and does not.
class VulkanSynchronization : public Vulkan {
 protected:
  void SetUp() override {
    const char* checks = std::getenv("VK_LAYER_ENABLES");
    if (!checks || !std::string_view(checks).ends_with("QUEUE_SUBMIT"))
      GTEST_SKIP() << "synchronization validation is off; ./dev test turns it on";
    Vulkan::SetUp();
  }
};

TEST_F(VulkanSynchronization, AMissingBarrierIsReported) {
  EXPECT_THAT(error_of([&] { device_->record(relay(false)); }),
              testing::ContainsRegex("READ.AFTER.WRITE"));
  device_->run(*device_->record(relay(true)));
  EXPECT_EQ(content_of(2), "full");
}

TEST_F(VulkanSynchronization, ARunThatFailsBetweenSubmissionsLeavesTheDeviceUsable) {
  device_->target().limits.max_submission_nanoseconds = 1000;
  std::unique_ptr<Recording> recording = device_->record(relay(false));
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_THAT(error_of([&] { device_->run(*recording); }),
                testing::ContainsRegex("READ.AFTER.WRITE"));
  recording.reset();
  device_->run(*device_->record(relay(true)));
  EXPECT_EQ(content_of(2), "full");
}

}  // namespace
}  // namespace turnout::test
