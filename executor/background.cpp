#include "executor/background.h"

#include <deque>
#include <thread>

#include "base/cancellation.h"
#include "executor/verdict.h"

namespace turnout {
namespace {

class BackgroundQueue final : public Timeline {
 public:
  /// Each job holds its inputs and its outputs, so few may wait.
  static constexpr int64_t most_jobs = 4;

  /// `job` must not throw.
  Event add(std::function<void()> job) {
    Event{this, given_ - most_jobs + 1}.wait();
    const std::scoped_lock lock(mutex_);
    start_thread();
    jobs_.push_back(std::move(job));
    changed_.notify_all();
    return {this, ++given_};
  }

 private:
  /// A forked child starts its own, which goes on with the jobs that were left.
  void start_thread() {
    if (thread_generation_ == process_generation()) return;
    std::thread(&BackgroundQueue::serve, this).detach();
    thread_generation_ = process_generation();
  }

  [[noreturn]] void serve() {
    never_idle();  // a job ends, and may write in place, so a fork waits for all of it
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !jobs_.empty(); });
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      {
        const Busy busy;
        lock.unlock();
        std::exchange(job, {})();  // its arrays are free by the time that anyone sees it end
        lock.lock();
        ++finished_;
      }
      changed_.notify_all();
      lock.unlock();  // a fork may come between two jobs
      lock.lock();
    }
  }

  int64_t progress(int64_t wanted, bool waits) override {
    std::unique_lock lock(mutex_);
    if (finished_ < wanted) start_thread();
    while (waits && finished_ < wanted) {
      changed_.wait_for(lock, std::chrono::milliseconds(10));
      lock.unlock();
      stop_if_cancelled();
      lock.lock();
    }
    return finished_;
  }

  Mutex mutex_;
  ConditionVariable changed_;
  int64_t finished_ = 0;
  std::deque<std::function<void()>> jobs_;
  uint32_t thread_generation_ = 0;
};

/// Never destroyed, since arrays refer to it.
BackgroundQueue& background() {
  static auto* const only = new BackgroundQueue;
  return *only;
}

bool is_for_the_background(const Plan& plan) {
  return plan.devices.size() == 1 && plan.value_bindings.empty() &&
         std::ranges::none_of(plan.steps, [](const Plan::Step& step) {
           return step.governs() && step.kind != Plan::Kind::repeat;
         });
}

}  // namespace

std::vector<DeviceArray> start(const std::shared_ptr<const Program>& program,
                               std::span<const DeviceArray> given, RunOptions options) {
  const Plan& plan = program->plan();
  options.waits = false;
  if (!is_for_the_background(plan)) return program->run(given, options);

  std::vector<DeviceArray> inputs(given.begin(), given.end());
  std::vector<Array> types;
  std::vector<Verdict::Pointer> causes;
  bool has_inputs = true;
  for (const DeviceArray& input : inputs) {
    types.push_back(input.array);
    if (input.verdict && !input.verdict->has_passed()) causes.push_back(input.verdict);
    has_inputs &= input.ready.is_past();
  }
  const SymbolValues symbols = bind_inputs(plan.inputs, types);
  constexpr double worth_a_thread = 100'000;
  const bool is_short = has_inputs && predict_nanoseconds(plan, program->main_route().steps,
                                                          symbols) < worth_a_thread;
  if (is_short && plan.checks.empty() && causes.empty()) return program->run(inputs, options);

  for (const Requirement& requirement : plan.requirements) requirement.check(symbols);
  std::vector<int> donors;
  choose_donors(plan, options.donated, donors);
  std::vector<DeviceArray> results;
  for (const auto& [name, type] : plan.outputs) {
    const int donor = donors[results.size()];
    Extents extents = evaluate(type.shape, symbols);
    results.push_back(donor >= 0 && !inputs[donor].device
                          ? inputs[donor].viewed_as(type.dtype, std::move(extents))
                          : options.allocator->allocate(type.dtype, std::move(extents)));
  }
  options.outputs.assign(results.begin(), results.end());
  const std::vector<bool> independent = std::move(options.independent);
  for (DeviceArray& input : inputs) input.verdict.reset();  // the results carry those
  struct Outcome {
    std::exception_ptr thrown;
    bool has_ended = true;  // a failed check stops no kernel
  };
  const auto outcome = std::make_shared<Outcome>();
  auto job = [program, outcome, inputs = std::move(inputs), options = std::move(options)] {
    try {
      program->run(inputs, options);
    } catch (const Error& error) {
      *outcome = {std::current_exception(), error.code() == ErrorCode::out_of_range ||
                                                error.code() == ErrorCode::invalid_argument};
    } catch (...) {
      *outcome = {std::current_exception(), false};
    }
  };
  Event end;
  if (is_short) {
    job();
  } else {
    end = background().add(std::move(job));
  }
  const auto verdict_unless = [&](bool has_ended, std::vector<Verdict::Pointer> own_causes) {
    return Verdict::of(end, std::move(own_causes), {[=] {
                         if (outcome->thrown && outcome->has_ended != has_ended)
                           std::rethrow_exception(outcome->thrown);
                       }});
  };
  const Verdict::Pointer stopped = verdict_unless(true, {});
  causes.push_back(stopped);
  stamp(results, end, independent, verdict_unless(false, std::move(causes)), stopped);
  return results;
}

Event background_end() { return background().last(); }

}  // namespace turnout
