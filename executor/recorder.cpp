#include "executor/recorder.h"

#include <algorithm>

namespace turnout {

Recorder::Recorder(const Plan& plan) : plan_(plan), used_(plan.devices.size()), peaks_(used_) {}

template <typename Change>
void Recorder::count(const Change& change) {
  auto& [mutex, counts] = shares_.own();
  const std::scoped_lock lock(mutex);
  if (!counts) {
    counts = std::make_unique<Counts>();
    counts->by_step.resize(plan_.steps.size());
    counts->borrowed.resize(plan_.devices.size());
  }
  change(*counts);
}

void Recorder::note_run(const Route& route, bool was_recorded, std::span<const int64_t> borrowed) {
  count([&](Counts& own) {
    ++own.runs[&route];
    own.cache_hits += was_recorded ? 1 : 0;
    for (std::size_t i = 0; i < borrowed.size(); ++i)
      own.borrowed[i] = std::max(own.borrowed[i], borrowed[i]);
  });
}

void Recorder::note_steps(std::span<const Plan::Step* const> steps) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  count([&](Counts& own) {
    for (const Plan::Step* step : steps) {
      if (!step->launches()) continue;
      ++own.by_step[step - plan_.steps.data()].launches;
      own.recent[own.launches++ % own.recent.size()] = {step, now.count()};
    }
  });
}

void Recorder::note_times(std::span<const TimedStep> events) {
  count([&](Counts& own) {
    for (const TimedStep& event : events)
      own.by_step[event.step - plan_.steps.data()].microseconds += event.microseconds;
  });
  const std::scoped_lock lock(mutex_);
  if (events_) events_->insert(events_->end(), events.begin(), events.end());
}

std::vector<TimedStep> Recorder::take_events() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(events_, std::vector<TimedStep>()).value_or(std::vector<TimedStep>());
}

void Recorder::note_transfers(int64_t to_device, int64_t to_host) {
  count([&](Counts& own) {
    own.bytes_to_device += to_device;
    own.bytes_to_host += to_host;
  });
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
  Telemetry sum;
  std::vector<int64_t> borrowed(plan_.devices.size());
  constexpr std::ptrdiff_t most_recent = std::tuple_size_v<decltype(Counts::recent)>;
  shares_.for_each([&](Share& share) {
    const std::scoped_lock lock(share.mutex);
    if (!share.counts) return;
    const Counts& own = *share.counts;
    sum.launches += own.launches;
    sum.cache_hits += own.cache_hits;
    sum.bytes_to_device += own.bytes_to_device;
    sum.bytes_to_host += own.bytes_to_host;
    for (const auto& [route, runs] : own.runs) {
      sum.runs += runs;
      sum.runs_by_route[route->name] += runs;
    }
    for (std::size_t i = 0; i < own.by_step.size(); ++i) {
      if (own.by_step[i].launches == 0) continue;
      Telemetry::Kernel& kernel = sum.kernels[plan_.steps[i].contract];
      kernel.launches += own.by_step[i].launches;
      kernel.microseconds += own.by_step[i].microseconds;
    }
    std::vector<Telemetry::Launch> recent;
    for (int64_t i = std::max<int64_t>(own.launches - most_recent, 0); i < own.launches; ++i) {
      const auto [step, time] = own.recent[i % most_recent];
      recent.push_back({step->node, step->contract, plan_.devices[step->device].name, time});
    }
    const std::vector<Telemetry::Launch> others = std::exchange(sum.recent, {});
    std::ranges::merge(others, recent, std::back_inserter(sum.recent), {},
                       &Telemetry::Launch::nanoseconds, &Telemetry::Launch::nanoseconds);
    std::ranges::transform(borrowed, own.borrowed, borrowed.begin(), std::ranges::max);
  });
  sum.recent.erase(sum.recent.begin(),
                   sum.recent.end() - std::min(std::ssize(sum.recent), most_recent));
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < peaks_.size(); ++i)
    sum.peak_bytes[plan_.devices[i].name] = peaks_[i] + borrowed[i];
  return sum;
}

void Recorder::reset() {
  shares_.for_each([](Share& share) {
    const std::scoped_lock lock(share.mutex);
    share.counts.reset();
  });
  const std::scoped_lock lock(mutex_);
  peaks_ = used_;
}

}  // namespace turnout
