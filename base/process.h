// What lets a process fork, or exit, while other threads work. Both first wait until no other
// thread is `Busy`, and hold back those that would become so. A child therefore finds no data half
// changed and no library half way through a call, and an exit destroys nothing that is in use.
#pragma once

#include <cstdint>

namespace turnout {

/// It changes in a forked child. Threads, claims and GPUs of another generation are gone.
uint32_t process_generation();

/// Work that a fork or an exit waits for. It nests, and holding a `Mutex` implies it.
class Busy {
 public:
  Busy() { enter(); }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() { leave(); }

  static void enter();
  static void leave();
};

/// Suspends every `Busy` of this thread, for a wait that may be long. A child may find things as
/// they are here, so shared data must be whole, as at a place that throws.
class Idle {
 public:
  Idle();
  Idle(const Idle&) = delete;
  Idle& operator=(const Idle&) = delete;
  ~Idle();

 private:
  int depth_;
};

/// Makes `Idle` do nothing on this thread, which only does parts of what `Busy` threads wait for.
void never_idle();

/// Whether a fork or an exit is waiting for the `Busy` threads.
bool is_stop_wanted();

/// To be called once a library with a fork handler of its own is loaded. That handler then runs
/// only after the other threads have stopped.
void prepare_forks_first();

/// Stops the other threads for good, each at its next `Idle` place. For a process that is exiting.
void halt_other_threads();

}  // namespace turnout
