#include "lazy/telemetry.h"

#include <algorithm>
#include <mutex>

#include "base/mutex.h"
#include "base/thread_slot.h"
#include "turnout/tensor.h"

namespace turnout {
namespace {

struct Counts {
  std::atomic<int64_t> compilations, runs, launches, to_device, to_host;
};
constinit PerThread<Counts> counts{};

int64_t total(std::atomic<int64_t> Counts::* count) {
  int64_t sum = 0;
  counts.for_each([&](const Counts& each) { sum += each.*count; });
  return sum;
}

struct Programs {
  Mutex mutex;
  std::set<const Program*> alive;
  Telemetry retired;
  bool times_kernels = false;
};

/// Never destroyed, like the plan cache.
Programs& programs() {
  static auto* const all = new Programs;
  return *all;
}

}  // namespace

void lazy::count_compilation() { ++counts.own().compilations; }

void lazy::count_run(int64_t launches) {
  Counts& own = counts.own();
  ++own.runs;
  own.launches += launches;
}

void lazy::count_transfers(int64_t to_device, int64_t to_host) {
  counts.own().to_device += to_device;
  counts.own().to_host += to_host;
}

void lazy::enroll(const Program& program) {
  const std::scoped_lock lock(programs().mutex);
  programs().alive.insert(&program);
  program.recorder().times_kernels = programs().times_kernels;
}

void lazy::retire(const Program& program) {
  const std::scoped_lock lock(programs().mutex);
  programs().alive.erase(&program);
  if (const Telemetry own = program.recorder().read(); own.runs != 0)
    add_to(programs().retired, own);
}

Statistics statistics() {
  return {total(&Counts::compilations), total(&Counts::runs), total(&Counts::launches)};
}

Telemetry telemetry() {
  const std::scoped_lock lock(programs().mutex);
  Telemetry sum = programs().retired;
  for (const Program* program : programs().alive) {
    if (const Telemetry own = program->recorder().read(); own.runs != 0) add_to(sum, own);
  }
  sum.bytes_to_device += total(&Counts::to_device);
  sum.bytes_to_host += total(&Counts::to_host);
  return sum;
}

void reset_telemetry() {
  const std::scoped_lock lock(programs().mutex);
  programs().retired = {};
  for (const Program* program : programs().alive) program->recorder().reset();
  counts.for_each([](Counts& each) { each.to_device = each.to_host = 0; });
}

void time_kernels(bool on) {
  const std::scoped_lock lock(programs().mutex);
  programs().times_kernels = on;
  for (const Program* program : programs().alive) program->recorder().times_kernels = on;
}

}  // namespace turnout
