#include "base/abandon.h"

#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/cancellation.h"
#include "base/mutex.h"

namespace turnout {

void finish_or_abandon(const std::function<void(const std::atomic<bool>& is_abandoned)>& job) {
  struct Shared {
    std::atomic<bool> is_abandoned = false;
    Mutex mutex;
    ConditionVariable changed;
    bool is_done = false;
    std::exception_ptr error;
  };
  const auto shared = std::make_shared<Shared>();
  const auto work = [shared, job] {
    const Busy busy;
    std::exception_ptr error;
    try {
      job(shared->is_abandoned);
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(shared->mutex);
    shared->error = std::move(error);
    shared->is_done = true;
    shared->changed.notify_all();
  };
  // In a process that is exiting, or has no room for a thread, the caller does the work.
  if (is_stop_wanted()) return job(shared->is_abandoned);
  try {
    std::thread(work).detach();
  } catch (const std::system_error&) {
    return job(shared->is_abandoned);
  }
  try {
    for (;; stop_if_cancelled()) {
      std::unique_lock lock(shared->mutex);
      if (!shared->is_done) shared->changed.wait_for(lock, std::chrono::milliseconds(10));
      if (shared->is_done) break;
    }
  } catch (...) {
    shared->is_abandoned = true;
    throw;
  }
  if (shared->error) std::rethrow_exception(std::exchange(shared->error, nullptr));
}

}  // namespace turnout
