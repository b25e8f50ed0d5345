#include "executor/lane.h"

#include <algorithm>
#include <cstring>

#include "backends/abi.h"
#include "base/stopwatch.h"

namespace turnout {
namespace {

constexpr std::size_t kept_instances = 16;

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

void Lane::attach(Slot& slot, const DeviceArray& array, int device, const Port& port) {
  const Device* wanted = device == 0 ? nullptr : loaded_.devices[device].get();
  if (array.device != wanted) {
    fail(ErrorCode::invalid_argument, "'{}' must be on {}, but is on {}", port.name,
         plan_.devices[device].name, array.device ? array.device->info().name : "cpu");
  }
  if (wanted) {
    slot.memory = array.memory.get();
    whereabouts_.blocks.push_back(array.memory->serial);
  } else {
    slot.on_host.point_to(array.array.bytes());
  }
}

void Lane::choose_donors(const std::vector<bool>& donated) {
  whereabouts_.donors.assign(outputs_.size(), -1);
  if (donated.empty()) return;
  std::vector<bool> free = donated;
  for (const auto [input, output] : plan_.donations) {
    if (!free.at(input) || whereabouts_.donors[output] >= 0) continue;
    whereabouts_.donors[output] = input;
    free[input] = false;
  }
}

std::vector<DeviceArray> Lane::run(std::span<const DeviceArray> inputs, const RunOptions& options) {
  std::vector<Array> arrays;
  for (const DeviceArray& input : inputs) arrays.push_back(input.array);
  const SymbolValues symbols = bind_symbols(plan_, arrays);
  if (std::ranges::none_of(instances_,
                           [&](const Instance& known) { return known.frame.symbols == symbols; })) {
    for (const Requirement& requirement : plan_.requirements) requirement.check(symbols);
  }

  choose_donors(options.donated);
  whereabouts_.blocks.clear();
  std::vector<DeviceArray> outputs(outputs_.size());
  for (const auto& [storage, device, bytes, i] : plan_.buffers) {
    if (storage == Plan::Storage::input) attach(inputs_[i], inputs[i], device, plan_.inputs[i]);
    if (storage != Plan::Storage::output) continue;
    const auto& [dtype, shape] = plan_.outputs[i].type;
    const Extents extents = evaluate(shape, symbols);
    if (const int donor = whereabouts_.donors[i]; donor >= 0) {
      outputs[i] = inputs[donor].viewed_as(dtype, extents);
    } else {
      outputs[i] = options.allocator ? options.allocator->allocate(dtype, extents)
                                     : DeviceArray{Array(dtype, extents)};
    }
    attach(outputs_[i], outputs[i], device, plan_.outputs[i]);
  }

  Instance& instance = instance_for(symbols);
  for (const Memory* slots : instance.frame.checks) std::memset(slots->host, 0, slots->size);
  instance.block.run(instance.frame);
  instance.frame.throw_failed_check();
  return outputs;
}

std::vector<StepTime> Lane::time_steps(std::span<const DeviceArray> inputs) {
  const auto outputs = run(inputs, {});  // alive, since the steps write to them
  std::vector<StepTime> times;
  std::vector<std::unique_ptr<Recording>> recordings;
  std::vector<int> repeats;
  for (const Segment* segment : instances_.front().block.segments()) {
    // On a GPU, one submission takes longer than most kernels do.
    const int count = segment->device().target().backend == Backend::cpu ? 1 : 20;
    for (std::size_t i = 0; i < segment->commands().size(); ++i) {
      Command command = segment->commands()[i];
      command.waits = true;
      command.follows.reset();
      times.push_back({segment->steps()[i], INFINITY, command.work});
      recordings.push_back(segment->device().record(std::vector(count, command)));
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
    return known.frame.symbols == symbols && known.whereabouts == whereabouts_;
  });
  if (found != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, found);
  } else {
    const Frame frame = make_frame(symbols);
    instances_.push_front({whereabouts_, frame, Block(plan_.steps, frame)});
    if (instances_.size() > kept_instances) instances_.pop_back();
  }
  return instances_.front();
}

Frame Lane::make_frame(const SymbolValues& symbols) {
  const ArenaLayout layout = lay_out_arenas(plan_, symbols);
  for (std::size_t device = 0; device < arenas_.size(); ++device) {
    if (layout.bytes[device] <= (arenas_[device] ? arenas_[device]->size : 0)) continue;
    instances_.clear();  // they hold addresses in the old arena
    arenas_[device].reset();
    arenas_[device] = loaded_.devices[device]->allocate(layout.bytes[device], Access::device_only);
  }

  Frame frame{loaded_, symbols};
  for (int buffer = 0; buffer < std::ssize(plan_.buffers); ++buffer)
    frame.buffers.push_back(locate(buffer, layout));
  for (const auto& slots : checks_) {
    if (slots) frame.checks.push_back(slots.get());
  }
  return frame;
}

Word Lane::locate(int buffer, const ArenaLayout& layout) const {
  const Plan::Buffer& entry = plan_.buffers[buffer];
  switch (entry.storage) {
    case Plan::Storage::input: return {inputs_[entry.source].memory};
    case Plan::Storage::output: {
      // One Memory for both, or their hazards would be missed.
      const int donor = whereabouts_.donors[entry.source];
      return {(donor >= 0 ? inputs_[donor] : outputs_[entry.source]).memory};
    }
    case Plan::Storage::constant: return loaded_.constants[buffer];
    case Plan::Storage::arena: return {arenas_[entry.device].get(), layout.offsets[buffer]};
    case Plan::Storage::checks: return {checks_[entry.device].get()};
  }
  fail(ErrorCode::invalid_file, "the plan is invalid: a buffer is of an unknown kind");
}

}  // namespace turnout
