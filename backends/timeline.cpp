#include "backends/timeline.h"

#include <mutex>

namespace turnout {

void Event::wait() const {
  if (timeline) timeline->advance(position, true);
}

void Event::then(std::function<void()> action) const {
  if (!timeline) return action();
  {
    const std::scoped_lock lock(timeline->mutex_);
    timeline->actions_.emplace(position, std::move(action));
    ++timeline->action_count_;
  }
  if (is_past()) timeline->run_actions();
}

void Timeline::advance(int64_t wanted, bool waits) {
  if (reached_ >= wanted && !has_actions()) return;
  const Busy busy;  // a child must find no action due, since that may read a GPU's memory
  if (reached_ < wanted) note_reached(progress(wanted, waits));
  if (has_actions()) run_actions();
}

void Timeline::note_reached(int64_t position) {
  for (int64_t seen = reached_; seen < position;) reached_.compare_exchange_weak(seen, position);
}

void Timeline::run_actions() {
  const Busy busy;
  for (;;) {
    std::unique_lock lock(mutex_);
    if (actions_.empty() || actions_.begin()->first > reached_) return;
    const auto next = actions_.extract(actions_.begin());
    --action_count_;
    lock.unlock();  // an action may free memory, and so come back here
    next.mapped()();
  }
}

void Awaited::wait_quietly(const Event& event) noexcept {
  try {
    event.wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace turnout
