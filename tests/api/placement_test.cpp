// The choice of a device for unpinned work, with times that the test makes up.
#include "lazy/placement.h"

#include <turnout/turnout.h>

#include "lazy/residence.h"
#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

constexpr std::size_t cpu = 0;
constexpr std::size_t gpu = 1;
constexpr int64_t bytes = 1 << 20;
constexpr double move_seconds = 10e-3;

class Placing : public testing::Test {
 protected:
  void SetUp() override {
    try {
      settings_ = *lazy::settings_for({.device = "cpu,vulkan"});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  static Tensor new_data() { return Tensor(Array(DType::u8, {bytes})); }

  /// One pass, as an evaluation makes it. Adds its time, with that of the moves, to `total_`.
  std::size_t pass(lazy::Ledger& ledger, const Tensor& operand) {
    lazy::Ledger::Choice choice = ledger.choose({operand});
    for (; choice.needs_price; choice = ledger.choose({operand})) {
      ++prices_[choice.device];
      ledger.set_price(choice.device, predicted_[choice.device],
                       {.link_bytes_per_second = bytes / move_seconds, .link_seconds = 15e-6});
    }
    Allocator& place = *settings_.places[choice.device];
    if (!lazy::lies_at(*operand.state(), place)) total_ += move_seconds;
    lazy::value_for(operand, place, true);
    operand.state()->was_used = true;
    ledger.observe(choice.device, seconds_[choice.device]);
    total_ += seconds_[choice.device];
    return choice.device;
  }

  /// How many of the passes ran on the GPU.
  int loop(lazy::Ledger& ledger, int passes, const std::function<Tensor()>& operand) {
    int count = 0;
    for (int i = 0; i < passes; ++i) count += pass(ledger, operand()) == gpu ? 1 : 0;
    return count;
  }

  lazy::Settings settings_;
  std::array<double, 2> predicted_{}, seconds_{};
  std::array<int, 2> prices_{};
  double total_ = 0;
};

TEST_F(Placing, ALoopMovesOnceItHasLostThePriceOfTheMove) {
  predicted_ = seconds_ = {1e-3, 0.1e-3};
  lazy::Ledger ledger(settings_, true);
  Tensor data = new_data();
  EXPECT_EQ(pass(ledger, data), cpu);
  loop(ledger, 999, [&] { return data; });
  EXPECT_LT(total_, (1000 * seconds_[gpu]) + (2.5 * move_seconds));

  // The same loop on other data has earned its move already.
  Tensor next = new_data();
  EXPECT_GE(loop(ledger, 10, [&] { return next; }), 9);
}

TEST_F(Placing, NewDataInEachPassStayOnTheHostUnlessOnePassPaysForTheMove) {
  predicted_ = seconds_ = {5e-3, 0.1e-3};
  lazy::Ledger light(settings_, true);
  EXPECT_EQ(loop(light, 100, new_data), 0);
  predicted_ = seconds_ = {50e-3, 0.1e-3};
  lazy::Ledger heavy(settings_, true);
  EXPECT_EQ(loop(heavy, 100, new_data), 100);
}

TEST_F(Placing, MovesThatDoNotLastBecomeRare) {
  predicted_ = seconds_ = {5e-3, 0.1e-3};
  lazy::Ledger ledger(settings_, true);
  loop(ledger, 500,
       [] { return lazy::holding(lazy::host().allocate(DType::u8, {bytes}), nullptr); });
  EXPECT_LT(total_, 1.03 * 500 * seconds_[cpu]);
}

TEST_F(Placing, TimesCorrectPredictions) {
  for (const std::size_t faster : {cpu, gpu}) {
    seconds_[faster] = predicted_[1 - faster] = 1e-3;
    seconds_[1 - faster] = predicted_[faster] = 1.5e-3;
    lazy::Ledger ledger(settings_, true);
    total_ = 0;
    loop(ledger, 2000, [data = new_data()] { return data; });
    EXPECT_LT(total_, 1.03 * 2000 * seconds_[faster]);
  }
}

TEST_F(Placing, SmallWorkIsNeverCompiledForAGpu) {
  predicted_ = seconds_ = {3e-6, 20e-6};
  lazy::Ledger ledger(settings_, true);
  EXPECT_EQ(loop(ledger, 1000, [data = new_data()] { return data; }), 0);
  EXPECT_THAT(prices_, testing::ElementsAre(1, 0));
}

TEST_F(Placing, ReadingTheResultsCountsAgainstAGpu) {
  predicted_ = seconds_ = {5e-3, 1e-3};
  lazy::Ledger ledger(settings_, true);
  Tensor data = new_data();
  EXPECT_GT(loop(ledger, 100, [&] { return data; }), 90);
  EXPECT_LT(loop(ledger, 100, [&] { return ledger.note_read(bytes), data; }), 10);
}

TEST_F(Placing, DeterministicWorkIgnoresTimesAndResidence) {
  settings_.options.deterministic = true;
  predicted_ = {2e-3, 1e-3};
  seconds_ = {1e-3, 9e-3};
  lazy::Ledger ledger(settings_, true);
  EXPECT_EQ(loop(ledger, 50, new_data), 50);
}

}  // namespace
}  // namespace turnout::test
