// Threads that evaluate side by side.
#include <turnout/turnout.h>

#include <barrier>
#include <future>
#include <thread>

#include "lazy/state.h"
#include "tests/api/lazy_test.h"

namespace turnout::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Threads = Lazy;

/// Calls `work` on that many threads, which start together.
void together(int count, const std::function<void(int)>& work) {
  std::barrier start(count);
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      work(i);
    });
  }
}

/// An operation whose compilation goes on until `open` is called.
class Gate {
 public:
  Tensor after(const Tensor& x) {
    static std::atomic<int64_t> serial;
    const Tensor y =
        lazy::operation("gate", {++serial}, {x}, [this](GraphBuilder& b, const Values& in) {
          is_reached_ = is_closed_.load();
          while (is_closed_) std::this_thread::yield();
          return b.apply(Op::add, in[0], 1);
        });
    is_closed_ = true;  // recording has built it once, to check it
    return y;
  }
  void wait_until_reached() const {
    while (!is_reached_) std::this_thread::yield();
  }
  void open() { is_closed_ = false; }

 private:
  std::atomic<bool> is_closed_ = false, is_reached_ = false;
};

TEST_P(Threads, ATensorThatAllReadIsComputedOnce) {
  Tensor x = here(std::vector<double>(1000, 0)) + 0;
  eval({x});
  constexpr int rounds = 50;
  const auto step_together = [&] {
    for (int round = 1; round <= rounds; ++round) {
      x = x + 1;  // which takes over the memory of its operand, so a second run would add 2
      together(4, [&](int) { EXPECT_THAT(values_of(x), Each(round)); });
    }
  };
  EXPECT_EQ(counted(&Statistics::runs, step_together), rounds);
}

TEST_P(Threads, ResultsThatShareAPendingOperandAreRight) {
  Tensor x = here(std::vector<double>(1000, 0)) + 0;
  for (int round = 1; round <= 50; ++round) {
    eval({x});
    x = x + 1;
    Tensors multiples = {x * 2, x * 3, x * 4};
    together(3, [&](int i) {
      if (i == 1) eval({multiples[2], multiples[0]});
      EXPECT_THAT(values_of(multiples[i]), Each(round * (i + 2)));
    });
  }
}

TEST_P(Threads, OnePlanIsCompiledOnceForAll) {
  const Tensor x = here({1, 2, 3});
  const auto work = [&] {
    together(4,
             [&](int i) { EXPECT_THAT(values_of(x * x + i), ElementsAre(1 + i, 4 + i, 9 + i)); });
  };
  EXPECT_EQ(counted(&Statistics::compilations, work), 1);
}

TEST_P(Threads, NoEvaluationWaitsForAnothersCompilation) {
  const Tensor x = here({1, 2, 3});
  eval({x * 2});
  Gate gate;
  const Tensor shared = x * 2;
  const Tensor slow = gate.after(shared);
  auto compiling = std::async(std::launch::async, [&] { return values_of(slow); });
  gate.wait_until_reached();
  EXPECT_THAT(values_of(shared), ElementsAre(2, 4, 6));  // though it is part of that trace
  EXPECT_THAT(values_of(x - 1), ElementsAre(0, 1, 2));
  EXPECT_FALSE(slow.is_evaluated());
  gate.open();
  EXPECT_THAT(compiling.get(), ElementsAre(3, 5, 7));
}

TEST_P(Threads, AWaitForAnothersCompilationCanBeCancelled) {
  Gate gate;
  const Tensor slow = gate.after(here({1, 2, 3}));
  auto compiling = std::async(std::launch::async, [&] { return values_of(slow); });
  gate.wait_until_reached();
  {
    Canceller canceller;
    const Canceller::Watch watch(canceller);
    canceller.cancel();
    EXPECT_THAT(error_of([&] { eval({slow}); }), HasSubstr("cancelled"));
  }
  gate.open();
  EXPECT_THAT(compiling.get(), ElementsAre(2, 3, 4));
}

TEST_P(Threads, ACancelledCompilationLeavesTheTraceWhole) {
  const Tensor y = here({1, 2, 3}) * 5 - 1;
  {
    Canceller canceller;
    const Canceller::Watch watch(canceller);
    canceller.cancel();
    const auto cancelled = [&] {
      EXPECT_THAT(error_of([&] { eval({y}); }), HasSubstr("cancelled"));
    };
    EXPECT_EQ(counted(&Statistics::compilations, cancelled), 0);
  }
  EXPECT_THAT(values_of(y), ElementsAre(4, 9, 14));
}

TEST_P(Threads, OptionsBelongToOneThread) {
  const OptionsScope scope([](Options& options) { options.device = GetParam(); });
  const Tensor x = tensor_of({1, 2});
  const Tensor own = x + 1;
  const Tensor other = std::async(std::launch::async, [&] { return x + 1; }).get();
  eval({own, other});
  EXPECT_THAT(own.device(), testing::StartsWith(GetParam()));
  EXPECT_EQ(other.device(), "cpu");
  EXPECT_THAT(error_of([] { OptionsScope([](Options& options) { options.threads = 2; }); }),
              HasSubstr("the option threads applies to a model"));
}

INSTANTIATE_TEST_SUITE_P(, Threads, testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace turnout::test
