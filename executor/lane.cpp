#include "executor/lane.h"

#include <algorithm>
#include <cstring>

#include "backends/abi.h"
#include "backends/distributed/communicator.h"
#include "backends/inheritance.h"
#include "base/stopwatch.h"
#include "executor/requirements.h"

namespace turnout {
namespace {

constexpr std::size_t kept_instances = 16;

bool has_type_of(const DeviceArray& value, const Array& type) {
  return value.array.dtype() == type.dtype() && value.array.extents() == type.extents();
}

}  // namespace

Lane::Lane(const LoadedPlan& loaded)
    : loaded_(loaded),
      plan_(loaded.plan),
      stations_(plan_.devices.size()),
      communicates_(std::ranges::any_of(plan_.steps, as_collective, &Plan::Step::call)),
      ports_(loaded),
      arenas_(loaded) {
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const Plan::Buffer& buffer = plan_.buffers[i];
    if (buffer.storage == Plan::Storage::checks) check_buffers_.push_back(i);
    if (buffer.storage == Plan::Storage::draws && loaded.devices[buffer.device])
      draws_ = loaded.devices[buffer.device]->allocate(buffer.bytes.value(), Access::host_too);
  }
}

const SymbolValues& Lane::symbols_of(std::span<const DeviceArray> inputs) {
  if (input_symbols_ && std::ranges::equal(inputs, input_types_, has_type_of))
    return *input_symbols_;
  input_symbols_.reset();
  input_types_.clear();
  for (const DeviceArray& input : inputs)
    input_types_.push_back(Array::absent(input.array.dtype(), input.array.extents()));
  return input_symbols_.emplace(bind_inputs(plan_.inputs, input_types_));
}

std::vector<DeviceArray> Lane::run(const Route& route, const SymbolValues& symbols,
                                   std::span<const DeviceArray> inputs, const RunOptions& options,
                                   bool waits) {
  for (const int device : route.devices) refuse_if_inherited(plan_.devices[device].backend);
  const bool sizes_are_new = checked_symbols_ != symbols;
  if (sizes_are_new) {
    checked_symbols_.reset();
    if (std::ranges::none_of(
            instances_, [&](const Instance& known) { return known.frame.symbols == symbols; })) {
      check_requirements(plan_, plan_.requirements, symbols);
    }
  }
  options_ = &options;
  is_queued_ = !waits && route.sole_gpu != 0 && options.allocator &&
               options.allocator->device() == loaded_.devices[route.sole_gpu] &&
               !loaded_.recorder.times_kernels && ports_.stay_on_gpu(route, options);
  if (!options.allocator) std::exchange(last_.event, {}).wait();
  std::vector<Verdict::Pointer> causes = await(inputs, route);
  if (draws_) {
    const Array draws = options.draws.value_or(Draws{}).array();
    std::memcpy(draws_->host, draws.bytes().data(), draws.bytes().size());
  }
  const auto close = [](Lane* lane) {
    lane->ports_.close();
    lane->arenas_.give_back();
  };
  const std::unique_ptr<Lane, decltype(close)> closing(this, close);
  ports_.open(route, inputs, options);
  ports_.make_outputs(nullptr, symbols, sizes_are_new);
  if (sizes_are_new) checked_symbols_ = symbols;
  clear_checks(route);
  borrowed_bytes_.assign(stations_.size(), 0);
  Instance& instance = instance_for(symbols);
  try {
    instance.block.run(instance.frame);
    loaded_.recorder.note_run(route, std::exchange(instance.has_run, true), borrowed_bytes_);
    if (!is_queued_) throw_failed_check(symbols);
  } catch (...) {
    if (Communicator* job = Communicator::current(); job && communicates_) job->note_failed_run();
    throw;
  }
  std::vector<DeviceArray> results = ports_.take_results();
  if (is_queued_) {
    hand_over(results, inputs, std::move(causes), symbols);
    return results;
  }
  for (DeviceArray& result : results) {
    std::exchange(result.ready, {}).wait();
    result.verdict.reset();
  }
  return results;
}

/// Waits for the inputs that the run's queue does not order. Returns the verdicts that a queued run
/// passes on; any other run throws.
std::vector<Verdict::Pointer> Lane::await(std::span<const DeviceArray> inputs,
                                          const Route& route) const {
  const Timeline* own = options_->allocator && route.sole_gpu != 0 &&
                                options_->allocator->device() == loaded_.devices[route.sole_gpu]
                            ? &loaded_.devices[route.sole_gpu]->queue()
                            : nullptr;
  std::vector<Verdict::Pointer> causes;
  for (const DeviceArray& input : inputs) {
    if (input.ready.timeline != own) input.ready.wait();
    if (!input.verdict || input.verdict->has_passed()) continue;
    if (!is_queued_) {
      input.verdict->raise();
    } else if (std::ranges::count(causes, input.verdict) == 0) {
      causes.push_back(input.verdict);
    }
  }
  for (const std::optional<DeviceArray>& output : options_->outputs) {
    if (output && output->ready.timeline != own) output->ready.wait();
  }
  return causes;
}

/// Each run has slots of its own, since they may be read long after it.
void Lane::clear_checks(const Route& route) {
  for (const int buffer : check_buffers_)
    stations_[plan_.buffers[buffer].device].check_block.reset();
  for (const int buffer : check_buffers_) {
    if (!route.buffers[buffer]) continue;
    const int device = plan_.buffers[buffer].device;
    Station& station = stations_[device];
    if (!station.check_blocks)
      station.check_blocks = std::make_shared<Allocator>(loaded_.devices[device], Access::host_too);
    const int64_t bytes = std::ssize(plan_.checks) * int64_t{sizeof(abi::CheckSlot)};
    const DeviceArray& block = station.check_block.emplace(
        station.check_blocks->allocate(DType::i64, {bytes / int64_t{sizeof(int64_t)}}));
    station.checks.point_to(*block.memory);
    std::memset(station.checks.host, 0, bytes);
  }
}

void Lane::throw_failed_check(const SymbolValues& symbols) const {
  for (const Station& station : stations_) {
    if (station.check_block)
      turnout::throw_failed_check(plan_.checks, station.checks, symbols, options_->origin_of);
  }
}

void Lane::hand_over(std::vector<DeviceArray>& results, std::span<const DeviceArray> inputs,
                     std::vector<Verdict::Pointer> causes, const SymbolValues& symbols) {
  const int gpu = ports_.whereabouts().route->sole_gpu;
  const Event end = last_.event = queue_on(gpu).last();
  // Only an allocator's own device memory may be reused while the queue still needs it.
  std::vector<std::shared_ptr<Memory>> kept;
  const auto keep = [&](const DeviceArray& array) {
    if (array.is_foreign() || (array.device && array.memory->host)) kept.push_back(array.memory);
  };
  std::ranges::for_each(inputs, keep);
  std::ranges::for_each(results, keep);
  if (!kept.empty()) end.then([kept = std::move(kept)] {});
  Verdict::Evidence evidence{.flags = std::exchange(stations_[gpu].check_block, {})};
  if (evidence.flags) {
    evidence.examine = [checks = loaded_.checks, slots = evidence.flags->memory, symbols,
                        origin_of = options_->origin_of] {
      turnout::throw_failed_check(*checks, *slots, symbols, origin_of);
    };
  }
  const Verdict::Pointer verdict = Verdict::of(end, std::move(causes), std::move(evidence));
  stamp(results, end, options_->independent, verdict, nullptr);
}

Queue& Lane::queue_on(int device) {
  Device& open = *loaded_.devices[device];
  if (options_->allocator) return open.queue();
  std::unique_ptr<Queue>& own = stations_[device].queue;
  if (!own) own = open.make_queue();
  return own ? *own : open.queue();
}

/// A plan with a limit of its own keeps count of its memory.
Allocator* Lane::lender_on(int device) const {
  return loaded_.is_limited(device) ? nullptr : ports_.allocator_on(device);
}

std::shared_ptr<Memory> Lane::workspace_on(int device, int64_t bytes) {
  if (Allocator* lender = lender_on(device)) return lender->borrow(bytes);
  std::vector<std::shared_ptr<Memory>>& kept = stations_[device].workspaces;
  const auto is_idle = [](const std::shared_ptr<Memory>& block) { return block.use_count() == 1; };
  std::ranges::sort(kept, {}, &Memory::size);
  for (const std::shared_ptr<Memory>& block : kept) {
    if (is_idle(block) && block->size >= bytes) return block;
  }
  if (const auto small = std::ranges::find_if(kept, is_idle); small != kept.end()) {
    queue_on(device).last().wait();
    kept.erase(small);
  }
  return kept.emplace_back(loaded_.allocate(device, bytes));
}

Event Lane::submit(int device, Recording& recording) {
  return queue_on(device).submit(
      recording, [this, device](int64_t bytes) { return workspace_on(device, bytes); });
}

void Lane::provide(const Frame& frame) {
  for (const auto& [slot, bytes] : frame.arenas) {
    if (slot->block && slot->block->size >= bytes) continue;
    if (slot->block && !slot->is_borrowed) last_.event.wait();
    arenas_.provide(*slot, bytes, lender_on(slot->device), frame.bindings > 0);
    if (slot->is_borrowed) borrowed_bytes_[slot->device] += bytes;
  }
}

std::vector<StepTime> Lane::time_steps(const Route& route, const SymbolValues& symbols, int rounds,
                                       std::span<const DeviceArray> inputs) {
  const auto outputs = run(route, symbols, inputs, {}, true);  // the steps write to them
  std::vector<StepTime> times;
  std::vector<std::unique_ptr<Recording>> recordings;
  std::vector<Device*> devices;
  std::vector<int> repeats;
  for (const Segment* segment : instances_.front().block.segments()) {
    // On a GPU, one submission takes longer than most kernels do.
    const int count = segment->device().target().backend == Backend::cpu ? 1 : 20;
    for (std::size_t i = 0; i < segment->commands().size(); ++i) {
      Command command = segment->commands()[i];
      command.follows.reset();
      times.push_back({segment->steps()[i], INFINITY, command.work});
      recordings.push_back(segment->device().record(std::vector(count, command)));
      devices.push_back(&segment->device());
      repeats.push_back(count);
    }
  }
  // In the plan's order, so that each step finds its inputs, and the caches, as in a real run.
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      const Stopwatch clock;
      devices[i]->run(*recordings[i]);
      times[i].microseconds =
          std::min(times[i].microseconds, clock.milliseconds() * 1e3 / repeats[i]);
    }
  }
  return times;
}

Lane::Instance& Lane::instance_for(const SymbolValues& symbols) {
  const Ports::Whereabouts& whereabouts = ports_.whereabouts();
  const auto found = std::ranges::find_if(instances_, [&](const Instance& known) {
    return known.frame.symbols == symbols && known.whereabouts == whereabouts;
  });
  if (found != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, found);
    provide(found->frame);
  } else {
    const Frame frame =
        extend({loaded_, *this, symbols, std::vector<Word>(plan_.buffers.size())}, nullptr);
    provide(frame);
    instances_.push_front({whereabouts, frame, Block(whereabouts.route->steps, frame)});
    if (instances_.size() > kept_instances) instances_.pop_back();
  }
  return instances_.front();
}

Frame Lane::extend(Frame frame, const Plan::Step* binder) {
  const Route& route = *ports_.whereabouts().route;
  std::vector<bool> in_arenas(plan_.buffers.size());
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    if (route.binders[i] != binder) continue;
    const Plan::Buffer& buffer = plan_.buffers[i];
    Word& word = frame.buffers[i];
    if (const Memory* port = ports_.memory_of(i)) {
      word = {port};
    } else if (buffer.storage == Plan::Storage::constant) {
      word = loaded_.constants[i];
    } else if (buffer.storage == Plan::Storage::draws) {
      word = {draws_.get()};
    } else if (buffer.storage == Plan::Storage::checks) {
      word = {&stations_[buffer.device].checks};
    } else {
      in_arenas[i] = route.buffers[i];
    }
  }
  arenas_.place(frame, binder, in_arenas);
  return frame;
}

}  // namespace turnout
