#include "executor/workers.h"

#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace turnout {

struct Workers::Crew {
  uint32_t generation = process_generation();
  ConditionVariable changed;
  std::deque<std::function<void()>> jobs;
  std::vector<std::thread> threads;
  bool is_closing = false;
};

Workers::Workers(std::size_t most_threads) : most_threads_(most_threads) {}

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    forget_inherited_crew();
    if (!crew_) return;
    crew_->is_closing = true;
  }
  crew_->changed.notify_all();
  const Idle idle;
  for (std::thread& thread : crew_->threads) thread.join();
}

// Its threads can be neither joined nor destroyed.
void Workers::forget_inherited_crew() {
  if (crew_ && crew_->generation != process_generation()) std::ignore = crew_.release();
}

void Workers::add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  forget_inherited_crew();
  if (!crew_) crew_ = std::make_unique<Crew>();
  if (crew_->threads.size() < most_threads_)
    crew_->threads.emplace_back([this, &crew = *crew_] { serve(crew); });
  crew_->jobs.push_back(std::move(job));
  crew_->changed.notify_one();
}

void Workers::serve(Crew& crew) {
  for (;;) {
    const Busy busy;
    std::unique_lock lock(mutex_);
    crew.changed.wait(lock, [&] { return crew.is_closing || !crew.jobs.empty(); });
    if (crew.jobs.empty()) return;
    const std::function<void()> job = std::move(crew.jobs.front());
    crew.jobs.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace turnout
