#include "executor/lane.h"

#include <algorithm>
#include <cstring>

#include "backends/abi.h"
#include "base/stopwatch.h"

namespace turnout {
namespace {

constexpr std::size_t kept_instances = 16;

/// Finds the commands that must wait, from the addresses that they touch. That covers the reuse
/// of arena space as well as the flow of data.
class Hazards {
 public:
  struct Range {
    const Memory* memory;
    int64_t start, end;
    bool written;
  };

  bool must_wait(const std::vector<Range>& ranges) {
    constexpr std::size_t most_ranges = 256;  // keeps the search short on a wide graph
    const bool waits = running_.empty() || running_.size() > most_ranges ||
                       std::ranges::any_of(ranges, [&](const Range& a) {
                         return std::ranges::any_of(running_, [&](const Range& b) {
                           return a.memory == b.memory && (a.written || b.written) &&
                                  a.start < b.end && b.start < a.end;
                         });
                       });
    if (waits) running_.clear();
    running_.insert(running_.end(), ranges.begin(), ranges.end());
    return waits;
  }

 private:
  std::vector<Range> running_;
};

}  // namespace

Lane::Lane(const LoadedPlan& loaded)
    : loaded_(loaded),
      plan_(loaded.plan),
      inputs_(plan_.inputs.size()),
      outputs_(plan_.outputs.size()),
      arenas_(plan_.devices.size()),
      checks_(plan_.devices.size()) {
  for (const Plan::Buffer& buffer : plan_.buffers) {
    if (buffer.storage != Plan::Storage::checks) continue;
    checks_[buffer.device] = loaded.devices[buffer.device]->allocate(
        std::ssize(plan_.checks) * int64_t{sizeof(abi::CheckSlot)}, Access::host_too);
  }
}

void Lane::attach(Memory& slot, const DeviceArray& array, int device, const Port& port) {
  const Device* wanted = device == 0 ? nullptr : loaded_.devices[device].get();
  if (array.device != wanted) {
    fail(ErrorCode::invalid_argument, "'{}' must be on {}, but is on {}", port.name,
         plan_.devices[device].name, array.device ? array.device->info().name : "cpu");
  }
  slot.point_to(array.array.bytes());
  if (wanted) slot.address = addresses_.emplace_back(array.memory->address);
}

std::vector<DeviceArray> Lane::run(std::span<const DeviceArray> inputs, Allocator* allocator) {
  std::vector<Array> arrays;
  for (const DeviceArray& input : inputs) arrays.push_back(input.array);
  const SymbolValues symbols = bind_symbols(plan_, arrays);
  if (std::ranges::count(instances_, symbols, &Instance::symbols) == 0) {
    for (const Requirement& requirement : plan_.requirements) requirement.check(symbols);
  }

  std::vector<DeviceArray> outputs(outputs_.size());
  addresses_.clear();
  for (const auto& [storage, device, bytes, i] : plan_.buffers) {
    if (storage == Plan::Storage::input) attach(inputs_[i], inputs[i], device, plan_.inputs[i]);
    if (storage != Plan::Storage::output) continue;
    const auto& [dtype, shape] = plan_.outputs[i].type;
    const Extents extents = evaluate(shape, symbols);
    outputs[i] =
        allocator ? allocator->allocate(dtype, extents) : DeviceArray{Array(dtype, extents)};
    attach(outputs_[i], outputs[i], device, plan_.outputs[i]);
  }
  const Instance& instance = instance_for(symbols);
  for (const auto& slots : checks_) {
    if (slots) std::memset(slots->host, 0, slots->size);
  }
  for (const Segment& segment : instance.segments) {
    for (const auto& [host, staging, bytes, to_device] : segment.staged) {
      if (to_device) std::memcpy(staging->host, host.memory->host + host.value, bytes);
    }
    segment.recording->run();
    for (const auto& [host, staging, bytes, to_device] : segment.staged) {
      if (!to_device) std::memcpy(host.memory->host + host.value, staging->host, bytes);
    }
  }
  throw_failed_check(symbols);
  return outputs;
}

std::vector<StepTime> Lane::time_steps(std::span<const DeviceArray> inputs) {
  const auto outputs = run(inputs, nullptr);  // alive, since the steps write to them
  std::vector<StepTime> times;
  std::vector<std::unique_ptr<Recording>> recordings;
  std::vector<int> repeats;
  for (const Segment& segment : instances_.front().segments) {
    // On a GPU, one submission takes longer than most kernels do.
    const int count = segment.device == 0 ? 1 : 20;
    for (std::size_t i = 0; i < segment.commands.size(); ++i) {
      Command command = segment.commands[i];
      command.waits = true;
      times.push_back({segment.steps[i], INFINITY, command.work});
      recordings.push_back(loaded_.devices[segment.device]->record(std::vector(count, command)));
      repeats.push_back(count);
    }
  }
  // In the plan's order, so that each step finds its inputs, and the caches, as in a real run.
  constexpr int rounds = 15;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      const Stopwatch clock;
      recordings[i]->run();
      times[i].microseconds =
          std::min(times[i].microseconds, clock.milliseconds() * 1e3 / repeats[i]);
    }
  }
  return times;
}

Lane::Instance& Lane::instance_for(const SymbolValues& symbols) {
  const auto found = std::ranges::find_if(instances_, [&](const Instance& known) {
    return known.symbols == symbols && known.addresses == addresses_;
  });
  if (found != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, found);
  } else {
    instances_.push_front(instantiate(symbols));
    if (instances_.size() > kept_instances) instances_.pop_back();
  }
  return instances_.front();
}

Lane::Instance Lane::instantiate(const SymbolValues& symbols) {
  const ArenaLayout layout = lay_out_arenas(plan_, symbols);
  for (std::size_t device = 0; device < arenas_.size(); ++device) {
    if (layout.bytes[device] <= (arenas_[device] ? arenas_[device]->size : 0)) continue;
    instances_.clear();  // they hold addresses in the old arena
    arenas_[device].reset();
    arenas_[device] = loaded_.devices[device]->allocate(layout.bytes[device], Access::device_only);
  }

  Instance instance{symbols, addresses_};
  Hazards hazards;
  for (const Plan::Step& step : plan_.steps) {
    const int64_t tasks = step.tasks.evaluate(symbols);
    if (tasks <= 0) continue;
    if (instance.segments.empty() || instance.segments.back().device != step.device) {
      instance.segments.push_back({step.device});
      hazards = {};
    }
    Segment& segment = instance.segments.back();
    Command command{step.kind,
                    step.kind == CommandKind::kernel ? loaded_.modules[step.code].get() : nullptr,
                    step.function,
                    {},
                    tasks,
                    step.group_size,
                    step.work.evaluate(symbols)};
    std::vector<Hazards::Range> ranges;
    for (const Plan::Argument& argument : step.arguments) {
      Word word;
      if (argument.buffer >= 0) {
        const Plan::Buffer& buffer = plan_.buffers[argument.buffer];
        const int64_t bytes = buffer.bytes.evaluate(symbols);
        word = locate(argument.buffer, layout);
        if (buffer.device != step.device) {
          segment.staged.push_back({word,
                                    loaded_.devices[step.device]->allocate(bytes, Access::host_too),
                                    bytes, !argument.written});
          word = {segment.staged.back().staging.get()};
        }
        ranges.push_back({word.memory, word.value, word.value + bytes, argument.written});
      }
      word.value += argument.value.evaluate(symbols);
      command.arguments.push_back(word);
    }
    command.waits = hazards.must_wait(ranges);
    segment.steps.push_back(&step);
    segment.commands.push_back(std::move(command));
  }
  for (Segment& segment : instance.segments) {
    segment.recording = loaded_.devices[segment.device]->record(segment.commands);
  }
  return instance;
}

Word Lane::locate(int buffer, const ArenaLayout& layout) const {
  const Plan::Buffer& entry = plan_.buffers[buffer];
  switch (entry.storage) {
    case Plan::Storage::input: return {&inputs_[entry.source]};
    case Plan::Storage::output: return {&outputs_[entry.source]};
    case Plan::Storage::constant: return loaded_.constants[buffer];
    case Plan::Storage::arena: return {arenas_[entry.device].get(), layout.offsets[buffer]};
    case Plan::Storage::checks: return {checks_[entry.device].get()};
  }
  fail(ErrorCode::invalid_file, "the plan is invalid: a buffer is of an unknown kind");
}

void Lane::throw_failed_check(const SymbolValues& symbols) const {
  for (const auto& slots : checks_) {
    for (std::size_t i = 0; slots && i < plan_.checks.size(); ++i) {
      abi::CheckSlot slot{};
      std::memcpy(&slot, slots->host + (i * sizeof slot), sizeof slot);
      if (slot.failed == 0) continue;
      fail(ErrorCode::out_of_range, "{}: index {} is out of range for size {}",
           plan_.checks[i].node, slot.index, plan_.checks[i].extent.evaluate(symbols));
    }
  }
}

}  // namespace turnout
