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

SymbolValues Program::symbols_of(std::span<const DeviceArray> inputs) const {
  Extents types;
  types.reserve(4 * inputs.size());
  for (const DeviceArray& input : inputs) {
    types.push_back(static_cast<int64_t>(input.array.dtype()));
    types.push_back(std::ssize(input.array.extents()));
    for (const int64_t extent : input.array.extents()) types.push_back(extent);
  }
  const std::scoped_lock lock(mutex_);
  if (!last_symbols_ || last_symbols_->first != types)
    last_symbols_ = {std::move(types), bind_inputs(plan().inputs, arrays_of(inputs))};
  return last_symbols_->second;
}

Picker::Situation Program::situation_of(std::span<const DeviceArray> inputs) const {
  Picker::Situation situation{symbols_of(inputs)};
  for (const auto& [input, symbols] : plan().value_bindings)
    bind_elements(symbols, inputs[input].download(), situation.symbols);
  situation.residence.reserve(inputs.size());
  for (const DeviceArray& input : inputs) situation.residence.push_back(input.device);
  return situation;
}

std::vector<Array> Program::run(std::span<const Array> inputs) const {
  return arrays_of(run(on_host(inputs), {}));
}

std::vector<DeviceArray> Program::run(std::span<const DeviceArray> inputs,
                                      const RunOptions& options) const {
  if (takes_draws_ && !options.draws)
    return run(inputs, {options.allocator, options.donated, Draws{(*runs_)++}, options.origin_of});
  const Picker::Situation situation = situation_of(inputs);
  if (loaded_.routes.size() == 1)
    return run_route(loaded_.routes[0], situation.symbols, inputs, options);
  for (;;) {
    const auto [route, is_trial] = picker_.pick(situation);
    try {
      if (!is_trial) return run_route(loaded_.routes[route], situation.symbols, inputs, options);
      const Stopwatch clock;
      std::vector<DeviceArray> outputs =
          run_route(loaded_.routes[route], situation.symbols, inputs, options);
      picker_.observe(situation, route, clock.milliseconds() * 1e6);
      return outputs;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || !picker_.avoid(situation, route)) throw;
      log(LogLevel::warning, "the work moves away from {}: {}", loaded_.routes[route].name,
          error.what());
    }
  }
}

std::vector<DeviceArray> Program::run_route(const Route& route, const SymbolValues& symbols,
                                            std::span<const DeviceArray> inputs,
                                            const RunOptions& options) const {
  std::unique_ptr<Lane> lane;
  if (const std::scoped_lock lock(mutex_); !idle_lanes_.empty()) {
    lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
  }
  if (!lane) lane = std::make_unique<Lane>(loaded_);
  const auto give_back = [&] {
    const std::scoped_lock lock(mutex_);
    idle_lanes_.push_back(std::move(lane));
  };
  try {
    std::vector<DeviceArray> outputs = lane->run(route, symbols, inputs, options);
    give_back();
    return outputs;
  } catch (const Error& error) {
    // After a device's failure the recordings cannot be trusted, and its memory may be needed.
    if (error.code() != ErrorCode::device_failure && error.code() != ErrorCode::out_of_memory)
      give_back();
    throw;
  }
}

void Program::warm_up(std::span<const DeviceArray> inputs) const {
  do {
    run(inputs, {.draws = Draws{}});
  } while (loaded_.routes.size() > 1 && picker_.pick(situation_of(inputs)).is_trial);
}

const Route& Program::route_for(std::span<const Array> inputs) const {
  return loaded_.routes[picker_.pick(situation_of(on_host(inputs))).route];
}

std::vector<StepTime> Program::time_steps(std::span<const Array> inputs) const {
  const Route& route = route_for(inputs);
  {
    const std::scoped_lock lock(mutex_);
    idle_lanes_.clear();  // under a memory limit there may be no room for another
  }
  return Lane(loaded_).time_steps(route, situation_of(on_host(inputs)).symbols, on_host(inputs));
}

}  // namespace turnout
