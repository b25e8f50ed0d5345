#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <mutex>
#include <thread>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/mutex.h"
#include "base/parallel.h"

namespace turnout {
namespace {

/// It returns only if all the threads come.
void meet(int threads, const std::function<void()>& then = [] {}) {
  std::atomic<int> arrived = 0;
  work_together(threads, [&](std::size_t) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
    then();
  });
}

bool holds_in_a_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(claim() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Parallel, NestedLoopsOfSeveralCallersVisitEachIndexOnce) {
  constexpr std::size_t side = 40;
  std::vector<std::atomic<int>> visits(side * side);
  const auto visit_all = [&] {
    for (int round = 0; round < 50; ++round) {
      parallel_for(
          side,
          [&](std::size_t i) {
            parallel_for(side, [&](std::size_t j) { ++visits[(i * side) + j]; });
          },
          5);
    }
  };
  {
    const std::jthread first(visit_all);
    const std::jthread second(visit_all);
  }
  for (const auto& count : visits) ASSERT_EQ(count, 100);
}

TEST(Parallel, SleepingHelpersAllComeWithTheCallersRounding) {
  meet(9);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::atomic<int> upward = 0;
  std::fesetround(FE_UPWARD);
  meet(9, [&] { upward += std::fegetround() == FE_UPWARD ? 1 : 0; });
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward, 9);
}

TEST(Parallel, AnErrorOfAHelperReachesTheCaller) {
  const std::thread::id caller = std::this_thread::get_id();
  const auto fail_elsewhere = [&] {
    if (std::this_thread::get_id() != caller) fail(ErrorCode::internal, "from a helper");
  };
  EXPECT_THROW(meet(3, fail_elsewhere), Error);
}

TEST(Fork, AChildHasItsOwnHelpers) {
  meet(4);
  EXPECT_TRUE(holds_in_a_child([] { return meet(4), true; }));
}

TEST(Fork, AChildFindsWholeWhatALockGuards) {
  Mutex mutex;
  std::array<int64_t, 2> pair{};
  const auto change = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::scoped_lock lock(mutex);
      ++pair[0];
      std::this_thread::yield();
      ++pair[1];
    }
  };
  const std::jthread first(change);
  const std::jthread second(change);
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(holds_in_a_child([&] { return mutex.try_lock() && pair[0] == pair[1]; }));
  }
}

TEST(Fork, ALockThatAnEndlessRunHoldsIsFreeInTheChildAlone) {
  SlowMutex mutex;
  std::atomic<bool> is_held = false;
  const auto hold = [&](const std::stop_token& stop) {
    const std::scoped_lock lock(mutex);
    for (is_held = true; !stop.stop_requested();) stop_if_cancelled();
  };
  std::jthread waiting_or_holding(hold);
  const std::jthread holding_or_waiting(hold);
  while (!is_held) std::this_thread::yield();
  EXPECT_TRUE(holds_in_a_child([&] { return mutex.try_lock(); }));
  EXPECT_FALSE(mutex.try_lock());
  waiting_or_holding.request_stop();
}

}  // namespace
}  // namespace turnout
