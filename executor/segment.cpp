#include "executor/segment.h"

#include <cstring>

#include "backends/abi.h"
#include "base/complaint.h"
#include "base/parallel.h"

namespace turnout {
namespace {

/// One thread cannot keep up with a GPU's link.
void copy_bytes(std::byte* destination, const std::byte* source, int64_t bytes) {
  constexpr int64_t piece = 1 << 20;
  parallel_for((bytes + piece - 1) / piece, [&](std::size_t i) {
    const int64_t first = static_cast<int64_t>(i) * piece;
    std::memcpy(destination + first, source + first, std::min(piece, bytes - first));
  });
}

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

void Frame::throw_failed_check() const {
  const Plan& plan = loaded.plan;
  for (const Memory* slots : checks) {
    for (std::size_t i = 0; i < plan.checks.size(); ++i) {
      abi::CheckSlot slot{};
      std::memcpy(&slot, slots->host + (i * sizeof slot), sizeof slot);
      if (slot.failed == 0) continue;
      // A check without an extent brings its own message.
      if (plan.checks[i].extent == -1)
        complain(plan.checks[i].node + memory.origin_of(i), slot.index);
      fail(ErrorCode::out_of_range, "{}: index {} is out of range for size {}{}",
           plan.checks[i].node, slot.index,
           plan.checks[i].extent.substitute([&](const Symbol& symbol) {
             return symbols.contains(symbol.name) ? symbols.at(symbol.name) : Size(symbol);
           }),
           memory.origin_of(i));
    }
  }
}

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
  Ranges ranges;
  for (const Plan::Argument& argument : step.arguments) {
    Word word;
    if (argument.buffer >= 0) {
      const Plan::Buffer& buffer = frame.loaded.plan.buffers[argument.buffer];
      const int64_t bytes = buffer.bytes.evaluate(frame.symbols);
      word = frame.buffers[argument.buffer];
      if (buffer.device != step.device) {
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
  if (device_->target().backend != Backend::cpu) {
    command.waits = hazards_.must_wait(ranges);
    command.follows = dependencies_.add(
        std::move(ranges), step.kind == Plan::Kind::library);  // libraries share a workspace
  }
  steps_.push_back(&step);
  bytes_.push_back(step.bytes.evaluate(frame.symbols));
  commands_.push_back(std::move(command));
}

void Segment::join_members(Command& command, const Extents& tasks) {
  command.tasks = 0;
  for (const int64_t own : tasks)
    command.member_ends.push_back(command.tasks += std::max<int64_t>(own, 0));
  if (device_->target().backend == Backend::cpu) return;

  constexpr int64_t word_bytes = sizeof(int64_t);
  const int64_t members = std::ssize(tasks);
  const int64_t words = std::ssize(command.arguments);
  const Memory& table = *owned_.emplace_back(
      device_->allocate(((2 * members) + words) * word_bytes, Access::device_only));
  Extents entries;
  for (int64_t i = 0; i < members; ++i) {
    entries.push_back(i == 0 ? 0 : command.member_ends[i - 1]);
    entries.push_back(table.address + (((2 * members) + (i * (words / members))) * word_bytes));
  }
  for (const Word& word : command.arguments) entries.push_back(word.resolve());
  device_->upload(table, 0, Array::of_integers(DType::i64, {std::ssize(entries)}, entries).bytes());
  command.arguments = {{&table}, {nullptr, members}};
}

bool Segment::delivers_to(const Plan::Step& step, const Frame& frame) const {
  Ranges delivered;
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (!to_device) delivered.push_back({host.memory, host.value, host.value + bytes, true});
  }
  return !delivered.empty() &&
         std::ranges::any_of(step.arguments, [&](const Plan::Argument& argument) {
           if (argument.buffer < 0) return false;
           const Word& word = frame.buffers[argument.buffer];
           const int64_t bytes =
               frame.loaded.plan.buffers[argument.buffer].bytes.evaluate(frame.symbols);
           return conflict(delivered, {{word.memory, word.value, word.value + bytes, false}});
         });
}

void Segment::start(Recorder& recorder) {
  if (commands_.empty()) return;
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (to_device) copy_bytes(staging->host, host.memory->host + host.value, bytes);
  }
  Recording& recording = recording_for(recorder.times_kernels);
  if (&recording == timed_recording_.get()) started_us_ = recorder.now_us();
  recording.start();
  started_ = &recording;
}

Recording& Segment::recording_for(bool is_timed) {
  std::unique_ptr<Recording>& recording = is_timed ? timed_recording_ : recording_;
  if (recording) return *recording;
  std::vector<Command> commands = commands_;
  for (Command& command : commands) {
    if (!is_timed) break;
    command.is_timed = command.waits = true;
    command.follows.reset();
  }
  return *(recording = device_->record(std::move(commands)));
}

void Segment::finish(Recorder& recorder) {
  Recording* const recording = std::exchange(started_, nullptr);
  if (!recording) return;
  recording->wait();
  for (const auto& [host, staging, bytes, to_device] : staged_) {
    if (!to_device) copy_bytes(host.memory->host + host.value, staging->host, bytes);
    recorder.note_transfers(to_device ? bytes : 0, to_device ? 0 : bytes);
  }
  recorder.note_steps(steps_);
  if (recording != timed_recording_.get()) return;
  const std::vector<double> stamps = recording->stamps();
  std::vector<Event> events;
  for (std::size_t i = 0; i + 1 < stamps.size(); ++i)
    events.push_back({steps_[i], started_us_ + stamps[i], stamps[i + 1] - stamps[i],
                      commands_[i].work, bytes_[i], commands_[i].nanoseconds});
  recorder.note_times(events);
}

void Segment::abandon() noexcept {
  try {
    if (started_) std::exchange(started_, nullptr)->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an earlier error is on its way
  }
}

}  // namespace turnout
