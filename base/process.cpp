#include "base/process.h"

#include <pthread.h>

#include <array>
#include <thread>
#include <utility>

#include "base/futex.h"

namespace turnout {
namespace {

/// The count of busy threads is spread over cache lines, so that they do not contend for it.
struct alignas(64) Count {
  std::atomic<int> busy = 0;
};

constinit std::array<Count, 64> counts;
constinit std::atomic<std::size_t> next_count = 0;
alignas(64) constinit futex::Word is_closed = 0;
constinit std::atomic<uint32_t> generation = 1;

struct Thread {
  Count* count = nullptr;
  int depth = 0;
  int stops = 0;  // while it has stopped the others, it is not counted
  bool may_idle = true;
};

constinit thread_local Thread self;

void count_in(Thread& thread) {
  if (thread.stops != 0) return;
  if (!thread.count) thread.count = &counts[next_count++ % counts.size()];
  for (;;) {
    ++thread.count->busy;
    if (is_closed == 0) return;
    --thread.count->busy;
    while (is_closed != 0) futex::wait(is_closed, 1);
  }
}

void count_out(const Thread& thread) {
  if (thread.stops == 0) --thread.count->busy;
}

void open() {
  is_closed = 0;
  futex::wake(is_closed);
}

bool drains_within(std::chrono::milliseconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  for (const Count& count : counts) {
    while (count.busy != 0) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  return true;
}

void stop_others() {
  if (self.depth != 0) count_out(self);
  if (self.stops++ != 0) return;
  // A busy thread may be waiting for one that is held back, so those are let go now and then.
  for (std::chrono::milliseconds patience(20);; patience += patience / 2) {
    while (is_closed.exchange(1) != 0) futex::wait(is_closed, 1);
    if (drains_within(patience)) return;
    open();
    std::this_thread::sleep_for(patience / 8);
  }
}

void resume_others() {
  if (--self.stops != 0) return;
  open();
  if (self.depth != 0) count_in(self);
}

void resume_in_child() {
  if (self.stops == 1) {
    ++generation;
    for (Count& count : counts) count.busy = 0;  // a thread may have been about to turn back
  }
  resume_others();
}

[[gnu::constructor]] void watch_forks() { prepare_forks_first(); }

}  // namespace

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

void Busy::enter() {
  Thread& thread = self;
  if (thread.depth++ == 0) count_in(thread);
}

void Busy::leave() {
  Thread& thread = self;
  if (--thread.depth == 0) count_out(thread);
}

Idle::Idle() : depth_(self.may_idle ? std::exchange(self.depth, 0) : 0) {
  if (depth_ != 0) count_out(self);
}

Idle::~Idle() {
  if (depth_ == 0) return;
  count_in(self);
  self.depth = depth_;
}

void never_idle() { self.may_idle = false; }

bool is_stop_wanted() { return is_closed.load(std::memory_order_relaxed) != 0; }

// The handlers that were given last prepare first.
void prepare_forks_first() { pthread_atfork(stop_others, resume_others, resume_in_child); }

void halt_other_threads() {
  stop_others();
  ++generation;  // what remains is like a forked child
}

}  // namespace turnout
