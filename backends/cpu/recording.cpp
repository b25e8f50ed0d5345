#include "backends/cpu/recording.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "backends/cpu/lapack.h"
#include "backends/cpu/object_module.h"
#include "backends/distributed/courier.h"
#include "base/parallel.h"
#include "base/spinning.h"
#include "base/stopwatch.h"

namespace turnout::cpu {
namespace {

struct Launch {
  Command command;
  int threads = 1;
  std::vector<int64_t> arguments;  // of the run in progress
  std::optional<Errand> errand;    // of a collective

  void run(int64_t first, int64_t last) const {
    const abi::CpuKernel kernel = static_cast<const ObjectModule*>(command.module)->kernel();
    const std::vector<int64_t>& ends = command.member_ends;
    if (ends.empty()) return kernel(arguments.data(), first, last);
    const std::size_t words = arguments.size() / ends.size();
    for (auto member = std::ranges::upper_bound(ends, first) - ends.begin(); first < last;
         first = ends[member++]) {
      const int64_t start = member == 0 ? 0 : ends[member - 1];
      kernel(&arguments[member * words], first - start, std::min(last, ends[member]) - start);
    }
  }
};

/// The tasks of one thread, in a cache line of their own. They are taken in numbered chunks. The
/// count goes on from launch to launch, so nothing is reset, and a thread that is late finds that
/// all is taken.
struct alignas(128) Share {
  static constexpr int64_t most_chunks = 16;

  /// The next of the `count` chunks of the launch with this number, or nothing.
  std::optional<int64_t> take(int64_t launch, int64_t count) {
    const int64_t first = launch * most_chunks;
    for (int64_t seen = taken.load(std::memory_order_relaxed); seen < first + count;) {
      const int64_t next = std::max(seen, first);
      if (taken.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed))
        return next - first;
    }
    return std::nullopt;
  }

  std::atomic<int64_t> taken = 0;
};

class CpuRecording : public Recording {
 public:
  CpuRecording(int threads, std::vector<Command> commands) : shares_(threads) {
    constexpr int64_t work_worth_a_thread = 1 << 16;
    for (Command& command : commands) {
      const int64_t most = command.kind == CommandKind::library
                               ? 1
                               : std::min(command.tasks, command.work / work_worth_a_thread);
      launches_.push_back(
          {std::move(command), static_cast<int>(std::clamp<int64_t>(most, 1, threads))});
      if (const CollectiveArguments* call = as_collective(launches_.back().command.call)) {
        launches_.back().errand.emplace(*call, "MPI");
        communicates_ = true;
      }
    }
    for (std::span rest(launches_); !rest.empty(); rest = rest.subspan(stretches_.back().size()))
      stretches_.push_back(rest.first(length_of_stretch(rest)));
  }

  void start(Queue& /*queue*/, const Borrow& /*borrow*/) override {
    const bool is_timed = !launches_.empty() && launches_[0].command.is_timed;
    const std::optional<Stopwatch> clock = is_timed ? std::optional(Stopwatch()) : std::nullopt;
    stamps_.assign(is_timed ? 1 : 0, 0);
    std::optional<Courier> courier;
    if (communicates_) courier.emplace(static_cast<int>(shares_.size()));
    for (const std::span<Launch> stretch : stretches_) {
      courier ? run_among_collectives(stretch, *courier) : run(stretch);
      if (clock) stamps_.push_back(clock->milliseconds() * 1e3);
    }
    if (courier) courier->wait();
  }

  std::vector<double> stamps() override { return stamps_; }

 private:
  /// Gathering the threads takes as long as a short kernel, so they stay together for a row of
  /// those. They spin between its kernels, and other runs cannot have them, so a row is short too.
  static std::size_t length_of_stretch(std::span<const Launch> rest) {
    constexpr int64_t longest_kernel = 200'000;
    constexpr int64_t longest_stretch = 1'000'000;
    std::size_t length = 1;
    int64_t nanoseconds = 0;
    for (std::size_t i = 0; i < rest.size() && rest[0].threads > 1; ++i) {
      const Command& command = rest[i].command;
      nanoseconds += command.nanoseconds;
      if (command.kind == CommandKind::library || command.is_timed ||
          (i > 0 && command.follows && !command.follows->empty()) ||
          command.nanoseconds > longest_kernel || nanoseconds > longest_stretch)
        break;
      if (rest[i].threads > 1) length = i + 1;
    }
    return length;
  }

  /// The last collective that `command` must follow, or -1.
  static int awaited_by(const Command& command) {
    if (!command.follows) return INT32_MAX;
    return command.follows->empty() ? -1 : command.follows->back();
  }

  void run_among_collectives(std::span<Launch> stretch, Courier& courier) {
    const Launch& first = stretch[0];
    if (!first.errand) {
      for (const Launch& launch : stretch) courier.wait(awaited_by(launch.command));
      return run(stretch);
    }
    const auto number = static_cast<int>(&first - launches_.data());
    const auto next = std::find_if(launches_.begin() + number, launches_.end(),
                                   [](const Launch& launch) { return !launch.errand; });
    const std::vector<Word>& words = first.command.arguments;
    courier.send(number, *first.errand, std::array{words[0].resolve(), words[1].resolve()},
                 next != launches_.end() && awaited_by(next->command) < number);
  }

  void run(std::span<Launch> stretch) {
    int threads = 1;
    for (Launch& launch : stretch) {
      launch.arguments.clear();
      for (const Word& word : launch.command.arguments) launch.arguments.push_back(word.resolve());
      threads = std::max(threads, launch.threads);
    }
    const Launch& first = stretch[0];
    if (first.command.kind == CommandKind::library)
      return call_lapack(*first.command.call, first.arguments, static_cast<int>(shares_.size()));
    if (threads == 1) return first.run(0, first.command.tasks);
    finished_ = 0;
    work_together(threads, [&](std::size_t own) {
      int64_t before = 0;
      for (std::size_t i = 0; i < stretch.size(); before += stretch[i++].command.tasks) {
        const auto is_its_turn = [&] {
          return finished_.load(std::memory_order_acquire) >= before;
        };
        while (!spin_until(is_its_turn)) std::this_thread::sleep_for(std::chrono::microseconds(50));
        if (std::cmp_less(own, stretch[i].threads))
          help(stretch[i], launch_count_ + static_cast<int64_t>(i), static_cast<int64_t>(own));
      }
    });
    launch_count_ += std::ssize(stretch);
  }

  /// A thread gets the same rows in one kernel after another, so they stay in its cache. It turns
  /// to the other shares only when its own is done.
  void help(const Launch& launch, int64_t number, int64_t own) {
    int64_t done = 0;
    for (int64_t i = 0; i < launch.threads; ++i) {
      const int64_t share = (own + i) % launch.threads;
      const int64_t begin = launch.command.tasks * share / launch.threads;
      const int64_t count = (launch.command.tasks * (share + 1) / launch.threads) - begin;
      const int64_t chunks = launch.threads == 1 ? 1 : std::min(count, Share::most_chunks);
      while (const std::optional<int64_t> chunk = shares_[share].take(number, chunks)) {
        const int64_t first = begin + (count * *chunk / chunks);
        const int64_t last = begin + (count * (*chunk + 1) / chunks);
        launch.run(first, last);
        done += last - first;
      }
    }
    if (done != 0) finished_.fetch_add(done, std::memory_order_release);
  }

  std::vector<Launch> launches_;
  std::vector<std::span<Launch>> stretches_;
  std::vector<Share> shares_;
  bool communicates_ = false;
  int64_t launch_count_ = 0;  // of those that were shared out
  std::vector<double> stamps_;
  alignas(128) std::atomic<int64_t> finished_ = 0;  // tasks of the stretch in progress
};

}  // namespace

std::unique_ptr<Recording> record(int threads, std::vector<Command> commands) {
  return std::make_unique<CpuRecording>(threads, std::move(commands));
}

}  // namespace turnout::cpu
