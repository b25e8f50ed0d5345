#include "backends/inheritance.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/process.h"

namespace turnout {
namespace {

/// The generation in which the first driver started, or 0. Drivers of one vendor share their state,
/// so none can start afresh in the child.
constinit std::atomic<uint32_t> started = 0;

/// A driver's exit handlers wait for its threads, which a child lacks. Being registered last, this
/// one comes first.
void skip_inherited_exit_handlers() {
  on_exit(
      [](int status, void*) {
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

}  // namespace

void note_driver_started() {
  if (started.exchange(process_generation()) == 0)
    pthread_atfork(nullptr, nullptr, skip_inherited_exit_handlers);
}

bool is_inherited(Backend backend) {
  const uint32_t generation = started.load(std::memory_order_relaxed);
  return backend != Backend::cpu && generation != 0 && generation != process_generation();
}

void refuse_if_inherited(Backend backend) {
  if (!is_inherited(backend)) return;
  fail(ErrorCode::device_unavailable,
       "a GPU was used before this process was forked, so {} cannot be used in it; fork before the "
       "first use, or start the process with 'spawn'",
       name_of(backend));
}

}  // namespace turnout
