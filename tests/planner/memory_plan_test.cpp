#include "planner/memory/memory_plan.h"

#include <random>

#include "tests/support/support.h"

namespace turnout::test {
namespace {

struct Life {
  int first, last;
};

/// Two devices, and buffers whose sizes rank differently at each value of `n`. One in three is
/// `spread` times as large.
Plan random_plan(std::mt19937& random, std::vector<Life>& lives, int spread = 1) {
  constexpr int steps = 30;
  Plan plan{.devices = {{"cpu"}, {"vulkan", Backend::vulkan}}, .code = {{0}, {1}}};
  for (int i = 0; i < steps; ++i) plan.steps.push_back({.device = i % 2, .code = i % 2});
  for (int buffer = 0; buffer < 40; ++buffer) {
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    const int first = below(steps);
    const int last = first + (2 * below((steps - first + 1) / 2));
    const Size bytes = (Size(Symbol{"n"}) * below(50)) + 1 + below(2000);
    plan.buffers.push_back(
        {Plan::Storage::arena, first % 2, bytes * (buffer % 3 == 0 ? spread : 1)});
    for (const int step : {first, last}) plan.steps[step].arguments.push_back({buffer});
    lives.push_back({first, last});
  }
  plan.placements = plan_memory(plan);
  return plan;
}

TEST(MemoryPlan, NoTwoLiveBuffersOverlapAtAnySize) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 100; ++round) {
    std::vector<Life> lives;
    const Plan plan = random_plan(random, lives, round % 2 == 0 ? 1 : 200);
    validate(plan);
    const SymbolValues symbols = {{"n", round * round}};
    std::vector<bool> used;
    while (used.size() < lives.size()) used.push_back(random() % 4 != 0);
    const Extents offsets = lay_out_arenas(plan, symbols, used).offsets;
    const auto end = [&](std::size_t i) {
      return offsets[i] + plan.buffers[i].bytes.evaluate(symbols);
    };
    for (std::size_t a = 0; a < lives.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        const bool meet = used[a] && used[b] && plan.buffers[a].device == plan.buffers[b].device &&
                          lives[a].first <= lives[b].last && lives[b].first <= lives[a].last;
        ASSERT_FALSE(meet && offsets[a] < end(b) && offsets[b] < end(a)) << round;
      }
    }
  }
}

TEST(MemoryPlan, SmallBuffersAreNotReusedAtOnceOnAGpuWithRoom) {
  // Each step has a buffer to itself.
  const auto offsets_on = [](const Plan::DeviceNeeds& device) {
    Plan plan{.devices = {{"cpu"}, device}, .code = {{1}}};
    for (const int64_t bytes : {1 << 20, 1 << 20, 256, 256}) {
      plan.steps.push_back({.device = 1});
      plan.steps.back().arguments.push_back({static_cast<int>(plan.buffers.size())});
      plan.buffers.push_back({Plan::Storage::arena, 1, bytes});
    }
    plan.placements = plan_memory(plan);
    validate(plan);
    return lay_out_arenas(plan, {}, std::vector(4, true)).offsets;
  };
  EXPECT_EQ(offsets_on({"cuda", Backend::cuda}), (Extents{0, 0, 0, 256}));
  EXPECT_EQ(offsets_on({.name = "cuda", .backend = Backend::cuda, .memory_limit = 1 << 30}),
            (Extents{0, 0, 0, 0}));
}

TEST(MemoryPlan, ValidationMissesNoOrderThatIsLeftOut) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::vector<Life> lives;
  const Plan whole = random_plan(random, lives);
  std::size_t orders = 0;
  for (std::size_t i = 0; i < whole.placements.size(); ++i) {
    for (const int below : whole.placements[i].above) {
      Plan plan = whole;
      std::erase(plan.placements[i].above, below);
      EXPECT_THAT(error_of([&] { validate(plan); }), testing::HasSubstr("may overlap"));
      ++orders;
    }
  }
  EXPECT_THAT(orders, testing::AllOf(testing::Ge(38), testing::Le(2 * whole.buffers.size())));
}

}  // namespace
}  // namespace turnout::test
