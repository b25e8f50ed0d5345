#include "executor/workers.h"

namespace turnout {

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  if (threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

void Workers::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace turnout
