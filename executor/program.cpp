#include "executor/program.h"

#include "base/log.h"
#include "base/stopwatch.h"
#include "executor/lane.h"

namespace turnout {
namespace {

/// One request uploads, one computes and one downloads. Each has its own working memory.
std::size_t requests_at_once(const Plan& plan) {
  const bool is_limited = std::ranges::any_of(plan.devices, [](const Plan::DeviceNeeds& device) {
    return device.memory_limit != INT64_MAX;
  });
  return is_limited || plan.devices.size() == 1 ? 1 : 3;
}

std::vector<Array> arrays_of(std::span<const DeviceArray> values) {
  std::vector<Array> arrays;
  arrays.reserve(values.size());
  for (const DeviceArray& value : values) arrays.push_back(value.array);
  return arrays;
}

}  // namespace

std::vector<DeviceArray> on_host(std::span<const Array> arrays) {
  std::vector<DeviceArray> wrapped;
  for (const Array& array : arrays) wrapped.push_back({array});
  return wrapped;
}

Program::Program(Plan plan, std::vector<std::shared_ptr<Device>> devices)
    : loaded_(std::move(plan), std::move(devices)),
      picker_(loaded_),
      takes_draws_(std::ranges::count(loaded_.plan.buffers, Plan::Storage::draws,
                                      &Plan::Buffer::storage) != 0),
      workers_(requests_at_once(loaded_.plan)) {}

Program::~Program() = default;

/// The thread's own if it has one, whose memory is in its cache.
std::unique_ptr<Lane> Program::take_lane() const {
  std::unique_ptr<Lane> lane;
  const auto take = [&](IdleLanes& idle) {
    if (lane) return;
    const std::scoped_lock lock(idle.mutex);
    if (idle.lanes.empty()) return;
    lane = std::move(idle.lanes.back());
    idle.lanes.pop_back();
  };
  take(idle_.own());
  if (!lane) idle_.for_each(take);
  return lane ? std::move(lane) : std::make_unique<Lane>(loaded_);
}

Picker::Situation Program::situation_of(std::span<const DeviceArray> inputs) const {
  Lane lane(loaded_);
  return situation_of(inputs, lane);
}

Picker::Situation Program::situation_of(std::span<const DeviceArray> inputs, Lane& lane) const {
  Picker::Situation situation{lane.symbols_of(inputs)};
  for (const Plan::ValueBinding& binding : plan().value_bindings) {
    with_context(fmt::format("input '{}'", plan().inputs[binding.input].name), [&] {
      bind_elements(binding.symbols, inputs[binding.input].download(), situation.symbols);
    });
  }
  situation.residence.reserve(inputs.size());
  for (const DeviceArray& input : inputs) situation.residence.push_back(input.device);
  return situation;
}

std::vector<Array> Program::run(std::span<const Array> inputs) const {
  return arrays_of(run(on_host(inputs), {}));
}

std::vector<DeviceArray> Program::run(std::span<const DeviceArray> inputs,
                                      const RunOptions& options) const {
  const Busy busy;
  if (takes_draws_ && !options.draws) {
    RunOptions counted = options;
    counted.draws = Draws{(*runs_)++};
    return run(inputs, counted);
  }
  std::unique_ptr<Lane> lane = take_lane();
  const auto give_back = [&] {
    IdleLanes& idle = idle_.own();
    const std::scoped_lock lock(idle.mutex);
    idle.lanes.push_back(std::move(lane));
  };
  try {
    std::vector<DeviceArray> outputs = run_in(lane, inputs, options);
    give_back();
    return outputs;
  } catch (const Error& error) {
    // After a device's failure the recordings cannot be trusted, and its memory may be needed.
    if (error.code() != ErrorCode::device_failure && error.code() != ErrorCode::out_of_memory)
      give_back();
    throw;
  }
}

std::vector<DeviceArray> Program::run_in(std::unique_ptr<Lane>& lane,
                                         std::span<const DeviceArray> inputs,
                                         const RunOptions& options) const {
  const std::vector<Route>& routes = loaded_.routes;
  if (routes.size() == 1 && plan().value_bindings.empty())
    return lane->run(routes[0], lane->symbols_of(inputs), inputs, options, options.waits);
  const Picker::Situation situation = situation_of(inputs, *lane);
  if (routes.size() == 1)
    return lane->run(routes[0], situation.symbols, inputs, options, options.waits);
  for (;;) {
    const auto [route, is_trial] = picker_.pick(situation);
    try {
      if (!is_trial)
        return lane->run(routes[route], situation.symbols, inputs, options, options.waits);
      for (const DeviceArray& input : inputs) input.ready.wait();  // that is not the route's time
      const Stopwatch clock;
      std::vector<DeviceArray> outputs =
          lane->run(routes[route], situation.symbols, inputs, options, true);
      picker_.observe(situation, route, clock.milliseconds() * 1e6);
      return outputs;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || !picker_.avoid(situation, route)) throw;
      log(LogLevel::warning, "the work moves away from {}: {}", routes[route].name, error.what());
      lane = std::make_unique<Lane>(loaded_);  // without the memory of that route
    }
  }
}

void Program::warm_up(std::span<const DeviceArray> inputs) const {
  do {
    run(inputs, {.draws = Draws{}});
  } while (loaded_.routes.size() > 1 && picker_.pick(situation_of(inputs)).is_trial);
  // A GPU's driver is given a recording when that runs for the second time.
  if (std::ranges::any_of(
          devices(), [](const auto& one) { return one && one->info().backend != Backend::cpu; }))
    run(inputs, {.draws = Draws{}});
}

const Route& Program::route_for(std::span<const Array> inputs) const {
  return loaded_.routes[picker_.pick(situation_of(on_host(inputs))).route];
}

std::vector<StepTime> Program::time_steps(std::span<const Array> inputs) const {
  return time_steps(on_host(inputs), 15);
}

std::vector<StepTime> Program::time_steps(std::span<const DeviceArray> inputs, int rounds) const {
  const Route& route = loaded_.routes[picker_.pick(situation_of(inputs)).route];
  idle_.for_each([](IdleLanes& idle) {
    const std::scoped_lock lock(idle.mutex);
    idle.lanes.clear();  // under a memory limit there may be no room for another
  });
  return Lane(loaded_).time_steps(route, situation_of(inputs).symbols, rounds, inputs);
}

}  // namespace turnout
