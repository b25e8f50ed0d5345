#include "executor/recorder.h"

namespace turnout {

Recorder::Recorder(const Plan& plan)
    : plan_(plan), by_step_(plan.steps.size()), used_(plan.devices.size()), peaks_(used_) {}

void Recorder::note_run(const Route& route, bool was_recorded) {
  const std::scoped_lock lock(mutex_);
  ++totals_.runs;
  ++totals_.runs_by_route[route.name];
  totals_.cache_hits += was_recorded ? 1 : 0;
}

void Recorder::note_steps(std::span<const Plan::Step* const> steps) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  const std::scoped_lock lock(mutex_);
  for (const Plan::Step* step : steps) {
    if (!step->launches()) continue;
    ++by_step_[step - plan_.steps.data()].launches;
    recent_[totals_.launches++ % recent_.size()] = {step, now.count()};
  }
}

void Recorder::note_times(std::span<const TimedStep> events) {
  const std::scoped_lock lock(mutex_);
  for (const TimedStep& event : events)
    by_step_[event.step - plan_.steps.data()].microseconds += event.microseconds;
  if (events_) events_->insert(events_->end(), events.begin(), events.end());
}

std::vector<TimedStep> Recorder::take_events() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(events_, std::vector<TimedStep>()).value_or(std::vector<TimedStep>());
}

void Recorder::note_transfers(int64_t to_device, int64_t to_host) {
  const std::scoped_lock lock(mutex_);
  totals_.bytes_to_device += to_device;
  totals_.bytes_to_host += to_host;
}

void Recorder::reserve(int device, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const Plan::DeviceNeeds& needs = plan_.devices[device];
  if (bytes > needs.memory_limit - used_[device]) {
    fail(ErrorCode::out_of_memory,
         "{} more bytes on {} would exceed its limit of {}, with {} in use", bytes, needs.name,
         needs.memory_limit, used_[device]);
  }
  used_[device] += bytes;
  peaks_[device] = std::max(peaks_[device], used_[device]);
}

Telemetry Recorder::read() const {
  const std::scoped_lock lock(mutex_);
  Telemetry result = totals_;
  for (std::size_t i = 0; i < by_step_.size(); ++i) {
    if (by_step_[i].launches == 0) continue;
    Telemetry::Kernel& kernel = result.kernels[plan_.steps[i].contract];
    kernel.launches += by_step_[i].launches;
    kernel.microseconds += by_step_[i].microseconds;
  }
  for (std::size_t i = 0; i < peaks_.size(); ++i)
    result.peak_bytes[plan_.devices[i].name] = peaks_[i];
  for (int64_t i = std::max<int64_t>(totals_.launches - std::ssize(recent_), 0);
       i < totals_.launches; ++i) {
    const auto [step, time] = recent_[i % recent_.size()];
    result.recent.push_back({step->node, step->contract, plan_.devices[step->device].name, time});
  }
  return result;
}

void Recorder::reset() {
  const std::scoped_lock lock(mutex_);
  totals_ = {};
  std::ranges::fill(by_step_, Telemetry::Kernel{});
  peaks_ = used_;
}

}  // namespace turnout
