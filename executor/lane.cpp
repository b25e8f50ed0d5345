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
      checks_(plan_.devices.size()) {}

void Lane::attach(Slot& slot, const DeviceArray& array, int device, const Port& port) {
  const Device* wanted = device == 0 ? nullptr : loaded_.devices[device].get();
  if (array.device != wanted) {
    fail(ErrorCode::invalid_argument, "'{}' must be on {}, but is on {}", port.name,
         plan_.devices[device].name, array.device ? array.device->info().name : "cpu");
  }
  slot.on_host.point_to(array.array.bytes());
  slot.memory = wanted ? array.memory.get() : &slot.on_host;
  whereabouts_.blocks.push_back(slot.memory->serial);
}

void Lane::attach_input(int input, const DeviceArray& array, int device,
                        std::vector<DeviceArray>& fetched) {
  const Route& route = *whereabouts_.route;
  const Port& port = plan_.inputs[input];
  if (device != 0 || !array.device) return attach(inputs_[input], array, device, port);
  if (reads_in_place(loaded_, route, input, array.device))
    return attach(inputs_[input], array, route.uploads[input]->device, port);
  attach(inputs_[input], fetched.emplace_back(DeviceArray{array.download()}), 0, port);
  loaded_.recorder.note_transfers(0, static_cast<int64_t>(fetched.back().array.bytes().size()));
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

std::vector<DeviceArray> Lane::run(const Route& route, const SymbolValues& symbols,
                                   std::span<const DeviceArray> inputs, const RunOptions& options) {
  if (std::ranges::none_of(instances_,
                           [&](const Instance& known) { return known.frame.symbols == symbols; })) {
    for (const Requirement& requirement : plan_.requirements) requirement.check(symbols);
  }

  choose_donors(options.donated);
  whereabouts_.route = &route;
  whereabouts_.blocks.clear();
  std::vector<DeviceArray> fetched;
  std::vector<DeviceArray> outputs(outputs_.size());
  for (const auto& [storage, device, bytes, i] : plan_.buffers) {
    if (storage == Plan::Storage::input) attach_input(i, inputs[i], device, fetched);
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
  loaded_.recorder.note_run(route, std::exchange(instance.has_run, true));
  instance.frame.throw_failed_check();
  return outputs;
}

std::vector<StepTime> Lane::time_steps(const Route& route, const SymbolValues& symbols,
                                       std::span<const DeviceArray> inputs) {
  const auto outputs = run(route, symbols, inputs, {});  // alive, since the steps write to them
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
    instances_.push_front({whereabouts_, frame, Block(whereabouts_.route->steps, frame)});
    if (instances_.size() > kept_instances) instances_.pop_back();
  }
  return instances_.front();
}

Frame Lane::make_frame(const SymbolValues& symbols) {
  const Route& route = *whereabouts_.route;
  const ArenaLayout layout = lay_out_arenas(plan_, symbols, route.buffers);
  for (int device = 0; device < std::ssize(arenas_); ++device) {
    if (layout.bytes[device] <= (arenas_[device] ? arenas_[device]->size : 0)) continue;
    instances_.clear();  // they hold addresses in the old arena
    arenas_[device].reset();
    arenas_[device] = with_context(fmt::format("these sizes need {} bytes of working memory on {}",
                                               layout.bytes[device], plan_.devices[device].name),
                                   [&] { return loaded_.allocate(device, layout.bytes[device]); });
  }

  Frame frame{loaded_, symbols};
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const Plan::Buffer& buffer = plan_.buffers[i];
    if (buffer.storage == Plan::Storage::checks && route.buffers[i]) {
      std::unique_ptr<Memory>& slots = checks_[buffer.device];
      if (!slots)
        slots = loaded_.devices[buffer.device]->allocate(
            std::ssize(plan_.checks) * int64_t{sizeof(abi::CheckSlot)}, Access::host_too);
      frame.checks.push_back(slots.get());
    }
    frame.buffers.push_back(locate(i, layout));
  }
  // An input that is on the device already stands in for its copy there.
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (route.uploads[i] && inputs_[i].memory != &inputs_[i].on_host)
      frame.buffers[route.uploads[i]->arguments[1].buffer] = {inputs_[i].memory};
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
