#include "executor/segment.h"

namespace turnout {
namespace {

/// Whether the two buffers that a copy names are one.
bool copies_to_itself(const Plan::Step& step, const Frame& frame) {
  std::vector<Word> sides;
  for (const Plan::Argument& argument : step.arguments) {
    if (argument.buffer >= 0) sides.push_back(frame.buffers[argument.buffer]);
  }
  return sides.size() == 2 && sides[0].memory == sides[1].memory &&
         sides[0].value == sides[1].value;
}

}  // namespace

void Segment::add(const Plan::Step& step, const Frame& frame) {
  if ((step.copies || step.kind == Plan::Kind::copy) && copies_to_itself(step, frame)) return;
  constexpr std::array kinds = {CommandKind::kernel, CommandKind::library, CommandKind::copy};
  Command command{kinds.at(static_cast<std::size_t>(step.kind)),
                  step.kind == Plan::Kind::kernel ? frame.loaded.modules[step.code].get() : nullptr,
                  step.function,
                  {},
                  step.tasks.evaluate(frame.symbols),
                  step.group_size,
                  step.work.evaluate(frame.symbols),
                  step.nanoseconds.evaluate(frame.symbols)};
  if (step.call) command.call = share(evaluate(*step.call, frame.symbols));
  command.spares_memory = frame.loaded.is_limited(step.device);
  Ranges ranges;
  for (const Plan::Argument& argument : step.arguments) {
    Word word;
    if (argument.buffer >= 0) {
      const Plan::Buffer& buffer = frame.loaded.plan.buffers[argument.buffer];
      const int64_t bytes = buffer.bytes.evaluate(frame.symbols);
      word = frame.buffers[argument.buffer];
      if (buffer.device != step.device && buffer.device != 0) {
        device_->reach(*frame.loaded.devices[buffer.device]);
        of_peers_.push_back({word.memory, word.value, word.value + bytes, false});
      } else if (buffer.device != step.device) {
        staged_.push_back({word,
                           owned_.emplace_back(device_->allocate(bytes, Access::host_too)).get(),
                           bytes, !argument.written});
        word = {staged_.back().staging};
      }
      ranges.push_back({word.memory, word.value, word.value + bytes, argument.written});
    }
    word.value += argument.value.evaluate(frame.symbols);
    command.arguments.push_back(word);
  }
  if (!step.members.empty()) join_members(command, evaluate(step.members, frame.symbols));
  order(command, std::move(ranges));
  steps_.push_back(&step);
  bytes_.push_back(step.bytes.evaluate(frame.symbols));
  commands_.push_back(std::move(command));
}

void Segment::order(Command& command, Ranges ranges) {
  const bool is_collective = as_collective(command.call) != nullptr;
  if (device_->target().backend != Backend::cpu) {
    if (is_collective) ranges.push_back({nullptr, 0, 1, true});  // so that they keep their order
    // The other libraries share a workspace.
    command.follows = dependencies_.add(std::move(ranges), command.call && !is_collective);
    return;
  }
  std::vector<int>& follows = command.follows.emplace();
  if (is_collective) {
    collectives_.emplace_back(std::ssize(commands_), std::move(ranges));
    return;
  }
  // They end in order, so the last one that matters stands for those before it.
  const auto last =
      std::ranges::find_if(collectives_.rbegin(), collectives_.rend(),
                           [&](const auto& own) { return conflict(ranges, own.second); });
  if (last == collectives_.rend()) return;
  follows.push_back(last->first);
  collectives_.erase(collectives_.begin(), last.base());
}

void Segment::join_members(Command& command, const Extents& tasks) {
  command.tasks = 0;
  for (const int64_t own : tasks)
    command.member_ends.push_back(command.tasks += std::max<int64_t>(own, 0));
  if (device_->target().backend == Backend::cpu) return;

  constexpr int64_t word_bytes = sizeof(int64_t);
  const int64_t members = std::ssize(tasks);
  const int64_t words = std::ssize(command.arguments);
  Table& table = tables_.emplace_back(Table{{*device_, ((2 * members) + words) * word_bytes}});
  const Memory* memory = &table.mirror.memory();
  for (int64_t i = 0; i < members; ++i) {
    table.words.push_back({nullptr, i == 0 ? 0 : command.member_ends[i - 1]});
    table.words.push_back({memory, ((2 * members) + (i * (words / members))) * word_bytes});
  }
  std::ranges::copy(command.arguments, std::back_inserter(table.words));
  command.arguments = {{memory}, {nullptr, members}};
}

bool Segment::holds_up(const Plan::Step& step, const Frame& frame) const {
  Ranges delivered = of_peers_;
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (!to_device) delivered.push_back({host.memory, host.value, host.value + bytes, true});
  }
  return !delivered.empty() &&
         std::ranges::any_of(step.arguments, [&](const Plan::Argument& argument) {
           if (argument.buffer < 0) return false;
           const Word& word = frame.buffers[argument.buffer];
           const int64_t bytes =
               frame.loaded.plan.buffers[argument.buffer].bytes.evaluate(frame.symbols);
           return conflict(delivered,
                           {{word.memory, word.value, word.value + bytes, argument.written}});
         });
}

void Segment::start(const Frame& frame) {
  if (commands_.empty()) return;
  const Recorder& recorder = frame.loaded.recorder;
  const int device = steps_[0]->device;
  for (auto& [mirror, words] : tables_) {
    Extents entries(words.size());
    std::ranges::transform(words, entries.begin(), &Word::resolve);
    mirror.set(frame.run.queue_on(device),
               Bytes::borrow(entries.data(), entries.size() * sizeof(int64_t), nullptr));
  }
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (to_device) copy_bytes(staging->host, host.memory->host + host.value, bytes);
  }
  Recording& recording = recording_for(recorder.times_kernels && !frame.run.is_queued());
  if (&recording == timed_recording_.get()) started_us_ = recorder.now_us();
  last_.event = frame.run.submit(device, recording);
  started_ = &recording;
}

Recording& Segment::recording_for(bool is_timed) {
  std::unique_ptr<Recording>& recording = is_timed ? timed_recording_ : recording_;
  if (recording) return *recording;
  std::vector<Command> commands = commands_;
  for (Command& command : commands) {
    if (!is_timed) break;
    command.is_timed = true;
    command.follows.reset();
  }
  return *(recording = device_->record(std::move(commands)));
}

void Segment::finish(const Frame& frame) {
  Recorder& recorder = frame.loaded.recorder;
  Recording* const recording = std::exchange(started_, nullptr);
  if (!recording) return;
  if (!frame.run.is_queued()) last_.event.wait();
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (!to_device) copy_bytes(host.memory->host + host.value, staging->host, bytes);
    recorder.note_transfers(to_device ? bytes : 0, to_device ? 0 : bytes);
  }
  recorder.note_steps(steps_);
  if (recording != timed_recording_.get()) return;
  const std::vector<double> stamps = recording->stamps();
  std::vector<TimedStep> events;
  for (std::size_t i = 0; i + 1 < stamps.size(); ++i)
    events.push_back({steps_[i], started_us_ + stamps[i], stamps[i + 1] - stamps[i],
                      commands_[i].work, bytes_[i], commands_[i].nanoseconds});
  recorder.note_times(events);
}

void Segment::abandon() noexcept {
  started_ = nullptr;
  Awaited::wait_quietly(last_.event);
}

}  // namespace turnout
