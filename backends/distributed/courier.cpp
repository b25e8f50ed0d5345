#include "backends/distributed/courier.h"

#include <mutex>
#include <thread>

#include "backends/distributed/communicator.h"
#include "base/cancellation.h"
#include "base/spinning.h"

namespace turnout {
namespace {

/// The one thread that carries collectives in the background.
class Carrier {
 public:
  /// Never destroyed, since its thread runs until the process ends.
  static Carrier& get() {
    static auto* const only = new Carrier;
    return *only;
  }

  std::future<void> post(std::packaged_task<void()> task) {
    std::future<void> end = task.get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    has_work_.notify_one();
    return end;
  }

 private:
  Carrier() { std::thread(&Carrier::serve, this).detach(); }

  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  Mutex mutex_;
  ConditionVariable has_work_;
  std::deque<std::packaged_task<void()>> tasks_;
};

bool ends_within(const std::future<void>& end, std::chrono::milliseconds time) {
  return end.wait_for(time) == std::future_status::ready;
}

}  // namespace

Communicator& communicator_for(const Errand& errand) {
  Communicator* const communicator = Communicator::join();
  if (!communicator) {
    fail(ErrorCode::invalid_argument,
         "the plan is for a job of {} ranks; start the program with mpirun or srun",
         errand.call.ranks);
  }
  return *communicator;
}

Courier::~Courier() {
  if (under_way_.empty()) return;
  Communicator::current()->interrupt();
  const Idle idle;
  under_way_.back().second.wait();
}

void Courier::send(int number, const Errand& errand, std::span<const int64_t> buffers,
                   bool may_overlap) {
  Communicator& communicator = communicator_for(errand);
  // NOLINTBEGIN(performance-no-int-to-ptr): a command's words are addresses
  const auto carry = [&, input = reinterpret_cast<const std::byte*>(buffers[0]),
                      output = reinterpret_cast<std::byte*>(buffers[1])] {
    communicator.run(errand, input, output);
  };
  // NOLINTEND(performance-no-int-to-ptr)
  if (may_overlap && communicator.can_overlap(threads_)) {
    under_way_.emplace_back(number, Carrier::get().post(std::packaged_task<void()>(carry)));
    return;
  }
  wait();
  carry();
}

void Courier::wait(int number) {
  while (!under_way_.empty() && under_way_.front().first <= number) {
    const std::future<void>& end = under_way_.front().second;
    for (bool has_ended = spin_until([&] { return ends_within(end, {}); }); !has_ended;) {
      stop_if_cancelled();
      const Idle idle;
      has_ended = ends_within(end, std::chrono::milliseconds(50));
    }
    std::future<void> ended = std::move(under_way_.front().second);
    under_way_.pop_front();
    ended.get();
  }
}

}  // namespace turnout
