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

      checks_(plan_.devices.size()) {
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    if (plan_.buffers[i].storage == Plan::Storage::input) input_buffers_.push_back(i);
    if (plan_.buffers[i].storage == Plan::Storage::output) output_buffers_.push_back(i);
    if (const auto& device = loaded.devices[plan_.buffers[i].device];
        plan_.buffers[i].storage == Plan::Storage::draws && device)
      draws_ = device->allocate(plan_.buffers[i].bytes.value(), Access::host_too);
  }
}

void Lane::attach(Slot& slot, const DeviceArray& array, int device, const Port& port) {
  const Device* wanted = device == 0 ? nullptr : loaded_.devices[device].get();
  if (array.device != wanted) {
    fail(ErrorCode::invalid_argument, "'{}' must be on {}, but is on {}", port.name,
         plan_.devices[device].name, array.device ? array.device->info().name : "cpu");
  }
  slot.on_host.point_to(array.array.bytes());
  slot.memory = wanted ? array.memory.get() : &slot.on_host;
}

const DeviceArray& Lane::stand_in(int buffer, DType dtype, const Extents& extents) {
  DeviceArray& known = stand_ins_[buffer];
  if (known.memory && known.array.extents() == extents) return known;
  const int device = plan_.buffers[buffer].device;
  const Array type = Array::absent(dtype, extents);
  known = {};
  return known = {type, loaded_.allocate(device, std::max<int64_t>(type.type().bytes().value(), 1)),
                  loaded_.devices[device].get()};
}

void Lane::attach_input(int buffer, const DeviceArray& array, std::vector<DeviceArray>& fetched) {
  const int input = plan_.buffers[buffer].source;
  const int device = plan_.buffers[buffer].device;
  const Route& route = *whereabouts_.route;
  const Port& port = plan_.inputs[input];
  if (device != 0 && !allocator_ && array.device != loaded_.devices[device].get()) {
    const Array value = array.download();
    const DeviceArray& moved = stand_in(buffer, value.dtype(), value.extents());
    moved.device->upload(*moved.memory, 0, value.bytes());
    loaded_.recorder.note_transfers(static_cast<int64_t>(value.bytes().size()), 0);
    return attach(inputs_[input], moved, device, port);
  }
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
  if (checked_symbols_ != symbols) {
    if (std::ranges::none_of(
            instances_, [&](const Instance& known) { return known.frame.symbols == symbols; })) {
      for (const Requirement& requirement : plan_.requirements) requirement.check(symbols);
    }
    output_extents_.assign(outputs_.size(), std::nullopt);
    checked_symbols_ = symbols;
  }

  if (draws_) {
    const Array draws = options.draws.value_or(Draws{}).array();
    std::memcpy(draws_->host, draws.bytes().data(), draws.bytes().size());
  }
  choose_donors(options.donated);
  whereabouts_.route = &route;
  whereabouts_.blocks.clear();
  std::vector<DeviceArray> fetched;
  arguments_ = inputs;
  allocator_ = options.allocator;
  options_ = &options;
  results_.assign(outputs_.size(), {Array::absent(DType::f32, {})});  // which allocates nothing
  try {
    for (const int buffer : input_buffers_) {
      const int i = plan_.buffers[buffer].source;
      attach_input(buffer, inputs[i], fetched);
      whereabouts_.blocks.push_back(inputs_[i].memory->serial);
    }
    std::ranges::copy(make_outputs(nullptr, symbols), std::back_inserter(whereabouts_.blocks));

    Instance& instance = instance_for(symbols);
    for (const Memory* slots : instance.frame.checks) std::memset(slots->host, 0, slots->size);
    instance.block.run(instance.frame);
    loaded_.recorder.note_run(route, std::exchange(instance.has_run, true));
    instance.frame.throw_failed_check();
    for (const auto& [buffer, value] : stand_ins_) {
      const int i = plan_.buffers[buffer].source;
      if (plan_.buffers[buffer].storage != Plan::Storage::output ||
          results_[i].memory != value.memory)
        continue;
      results_[i] = {value.download()};
      loaded_.recorder.note_transfers(0, static_cast<int64_t>(results_[i].array.bytes().size()));
    }
  } catch (...) {
    results_.clear();
    throw;
  }
  return std::exchange(results_, {});
}

Extents Lane::make_outputs(const Plan::Step* binder, const SymbolValues& symbols) {
  Extents serials;
  for (const int buffer : output_buffers_) {
    if (whereabouts_.route->binders[buffer] != binder) continue;
    const int i = plan_.buffers[buffer].source;
    const auto& [dtype, shape] = plan_.outputs[i].type;
    std::optional<Extents>& known = output_extents_[i];
    if (binder || !known) known = evaluate(shape, symbols);
    Extents extents = *known;
    if (const int donor = whereabouts_.donors[i]; donor >= 0) {
      results_[i] = arguments_[donor].viewed_as(dtype, std::move(extents));
    } else if (allocator_) {
      results_[i] = allocator_->allocate(dtype, std::move(extents));
    } else if (plan_.buffers[buffer].device != 0) {
      results_[i] = stand_in(buffer, dtype, extents);
    } else {
      results_[i] = {loaded_.make_result(dtype, extents)};
    }
    attach(outputs_[i], results_[i], plan_.buffers[buffer].device, plan_.outputs[i]);
    serials.push_back(outputs_[i].memory->serial);
  }
  return serials;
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
  Frame frame{loaded_, *this, symbols, std::vector<Word>(plan_.buffers.size())};
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const Plan::Buffer& buffer = plan_.buffers[i];
    if (buffer.storage == Plan::Storage::checks && route.buffers[i]) {
      std::unique_ptr<Memory>& slots = checks_[buffer.device];
      if (!slots)
        slots = loaded_.devices[buffer.device]->allocate(
            std::ssize(plan_.checks) * int64_t{sizeof(abi::CheckSlot)}, Access::host_too);
      frame.checks.push_back(slots.get());
    }
  }
  Frame whole = extend(std::move(frame), nullptr);
  // An input that is on the device already stands in for its copy there.
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (route.uploads[i] && inputs_[i].memory != &inputs_[i].on_host)
      whole.buffers[route.uploads[i]->arguments[1].buffer] = {inputs_[i].memory};
  }
  return whole;
}

Frame Lane::extend(Frame frame, const Plan::Step* binder) {
  const Route& route = *whereabouts_.route;
  std::vector<bool> own = route.buffers;
  for (std::size_t i = 0; i < own.size(); ++i) own[i] = own[i] && route.binders[i] == binder;
  std::vector<int64_t> block_bytes;
  for (const auto& device : loaded_.devices) {
    const int64_t most = (device ? device->target().limits : Limits{}).max_block_bytes;
    block_bytes.push_back(most - (most % abi::buffer_alignment));
  }
  const ArenaLayout layout = lay_out_arenas(plan_, frame.symbols, own, block_bytes);
  const auto is_placed = [&](int i) {
    return own[i] && plan_.buffers[i].storage == Plan::Storage::arena;
  };
  const auto block_of = [&](int i) {
    const int device = plan_.buffers[i].device;
    return ArenaBlock{binder, device, layout.offsets[i] / block_bytes[device]};
  };
  const auto offset_of = [&](int i) {
    return layout.offsets[i] % block_bytes[plan_.buffers[i].device];
  };
  std::map<ArenaBlock, int64_t> needed;
  for (int i = 0; i < std::ssize(own); ++i) {
    if (!is_placed(i)) continue;
    const int64_t bytes = std::max<int64_t>(plan_.buffers[i].bytes.evaluate(frame.symbols), 1);
    int64_t& end = needed[block_of(i)];
    end = std::max(end, offset_of(i) + round_up(bytes, abi::buffer_alignment).value());
  }
  for (auto [block, bytes] : needed) {
    const int device = block.device;
    std::shared_ptr<Memory>& arena = arenas_[block];
    if (!arena || arena->size < bytes) {
      // Older instances keep the old arena. Those of the whole plan can go at once, and the others
      // stay few if arenas grow by leaps.
      if (!binder) instances_.clear();
      if (binder && arena)
        bytes = std::max(bytes, std::min(arena->size * 3 / 2, block_bytes[device]));
      arena.reset();
      arena = with_context(fmt::format("these sizes need {} bytes of working memory on {}", bytes,
                                       plan_.devices[device].name),
                           [&] { return loaded_.allocate(device, bytes); });
    }
    frame.arenas.push_back(arena);
  }
  for (int i = 0; i < std::ssize(own); ++i) {
    const Plan::Buffer& buffer = plan_.buffers[i];
    if (buffer.storage != Plan::Storage::arena && route.binders[i] == binder)
      frame.buffers[i] = locate(i);
    if (is_placed(i)) frame.buffers[i] = {arenas_.at(block_of(i)).get(), offset_of(i)};
  }
  return frame;
}

Word Lane::locate(int buffer) const {
  const Plan::Buffer& entry = plan_.buffers[buffer];
  switch (entry.storage) {
    case Plan::Storage::input: return {inputs_[entry.source].memory};
    case Plan::Storage::output: {
      // One Memory for both, or their hazards would be missed.
      const int donor = whereabouts_.donors[entry.source];
      return {(donor >= 0 ? inputs_[donor] : outputs_[entry.source]).memory};
    }
    case Plan::Storage::constant: return loaded_.constants[buffer];
    case Plan::Storage::arena: break;
    case Plan::Storage::draws: return {draws_.get()};
    case Plan::Storage::checks: return {checks_[entry.device].get()};
  }
  fail(ErrorCode::invalid_file, "the plan is invalid: a buffer is of an unknown kind");
}

}  // namespace turnout
