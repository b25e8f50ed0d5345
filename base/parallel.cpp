#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "base/futex.h"
#include "base/mutex.h"
#include "base/spinning.h"

namespace turnout {
namespace {

constexpr int most_helpers = 1023;

class Job;

struct alignas(128) Helper {
  /// The caller moves it from `free` to `offered`, and in the end back. The helper does the rest.
  enum State : std::uint8_t { free, reserved, offered, working, done };

  futex::Word state = free;
  futex::Word is_asleep = 0;
  std::atomic<bool> is_awaited = false;  // by a caller that sleeps on `state`
  Job* job = nullptr;
  int index = 0;
  Helper* next = nullptr;  // of the same job
};

class Pool {
 public:
  /// Never destroyed, since its threads never end.
  static Pool& get() {
    static constinit std::atomic<Pool*> current = nullptr;
    Pool* pool = current;
    if (pool && pool->generation_ == process_generation()) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  Pool() {
    if (sched_getaffinity(getpid(), sizeof(processors_), processors_.data()) != 0) processors_ = {};
    const int allowed = CPU_COUNT_S(sizeof(processors_), processors_.data());
    processor_count_ = std::max<int>(allowed ? allowed : std::thread::hardware_concurrency(), 1);
  }

  int processor_count() const { return processor_count_; }
  Helper& operator[](int index) { return helpers_[index]; }

  /// Starts threads until there are `wanted`, or the system gives no more. Returns their number.
  int grow_to(int wanted) {
    wanted = std::min(wanted, most_helpers);
    if (const int size = size_; size >= wanted) return size;
    const std::scoped_lock lock(mutex_);
    try {
      for (; size_ < wanted; ++size_)
        std::thread(&Pool::serve, this, std::ref(helpers_[size_])).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer do the same work
    }
    return size_;
  }

  /// Each that wakes does the same, so no thread pays for waking them all.
  void wake_two() {
    for (int i = 0, woken = 0; i < size_ && woken < 2; ++i) {
      Helper& helper = helpers_[i];
      if (helper.is_asleep == 0 || helper.state != Helper::offered) continue;
      if (helper.is_asleep.exchange(0) == 0) continue;
      futex::wake(helper.is_asleep);
      ++woken;
    }
  }

 private:
  [[noreturn]] void serve(Helper& helper);

  uint32_t generation_ = process_generation();
  std::array<cpu_set_t, 8> processors_{};
  int processor_count_;
  Mutex mutex_;
  std::atomic<int> size_ = 0;
  std::array<Helper, most_helpers> helpers_;
};

class Job {
 public:
  Job(int threads, IndexedWork work) : threads_(threads), work_(work) { fegetmode(&mode_); }

  /// Offers the work to free helpers, until it has all its threads.
  void recruit() {
    if (recruited_ == threads_) return;
    // Only a job that asks for it gets more threads than there are processors.
    const int allowed = std::max(threads_, pool_.processor_count()) - 1;
    const int size = std::min(pool_.grow_to(threads_ - 1), allowed);
    bool has_sleepers = false;
    for (int i = 0; i < size && recruited_ < threads_; ++i) {
      Helper& helper = pool_[i];
      uint32_t state = Helper::free;
      if (!helper.state.compare_exchange_strong(state, Helper::reserved)) continue;
      helper.job = this;
      helper.index = recruited_++;
      helper.next = std::exchange(helpers_, &helper);
      helper.state = Helper::offered;
      has_sleepers |= helper.is_asleep != 0;
    }
    if (has_sleepers) pool_.wake_two();
  }

  void run(int index) noexcept {
    if (index != 0) fesetmode(&mode_);  // a result must not depend on which thread computes it
    try {
      work_(index);
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  bool has_failed() const { return has_failed_; }

  /// Frees the helpers that have finished, and with `all` waits for the rest.
  void release(bool all) {
    for (Helper** link = &helpers_; *link;) {
      Helper& helper = **link;
      if (!all && helper.state != Helper::done) {
        link = &helper.next;
        continue;
      }
      *link = helper.next;
      --recruited_;
      uint32_t state = Helper::offered;
      if (helper.state.compare_exchange_strong(state, Helper::free)) continue;
      if (!spin_until([&] { return helper.state == Helper::done; })) {
        helper.is_awaited = true;
        while (helper.state != Helper::done) futex::wait(helper.state, Helper::working);
        helper.is_awaited = false;
      }
      helper.state.store(Helper::free, std::memory_order_release);
    }
  }

  void complete() {
    const Busy busy;
    recruit();
    run(0);
    release(true);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  Pool& pool_ = Pool::get();
  int threads_;
  IndexedWork work_;
  femode_t mode_{};
  int recruited_ = 1;
  Helper* helpers_ = nullptr;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
};

void Pool::serve(Helper& helper) {
  pthread_setname_np(pthread_self(), "turnout-compute");
  // The thread that started this one may be bound to a single processor.
  sched_setaffinity(0, sizeof(processors_), processors_.data());
  never_idle();
  const auto has_offer = [&] { return helper.state == Helper::offered; };
  for (;;) {
    if (!spin_until(has_offer)) {
      helper.is_asleep = 1;
      while (helper.is_asleep != 0 && !has_offer()) futex::wait(helper.is_asleep, 1);
      helper.is_asleep = 0;
      wake_two();
    }
    const Busy busy;
    uint32_t state = Helper::offered;
    if (!helper.state.compare_exchange_strong(state, Helper::working)) continue;
    helper.job->run(helper.index);
    helper.state = Helper::done;
    if (helper.is_awaited) futex::wake(helper.state);
  }
}

}  // namespace

int processor_count() { return Pool::get().processor_count(); }

void work_together(int threads, IndexedWork work) { Job(threads, work).complete(); }

void parallel_for(std::size_t count, IndexedWork work, int most_threads) {
  if (count <= 1 || most_threads <= 1) {
    for (std::size_t i = 0; i < count; ++i) work(i);
    return;
  }
  std::atomic<std::size_t> next = 0;
  Job* running = nullptr;
  const auto take_turns = [&](std::size_t thread) {
    // A helper leaves early for a fork. The caller takes on those that have since become free.
    while (!running->has_failed() && (thread == 0 || !is_stop_wanted())) {
      const std::size_t index = next++;
      if (index >= count) return;
      if (thread == 0 && index + 1 < count) {
        running->release(false);
        running->recruit();
      }
      work(index);
    }
  };
  Job job(static_cast<int>(std::min<std::size_t>(count, most_threads)), take_turns);
  running = &job;
  job.complete();
}

}  // namespace turnout
