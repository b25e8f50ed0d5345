#include "backends/cpu/cpu_device.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/lapack.h"
#include "backends/cpu/object_module.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/quota.h"
#include "base/parallel.h"
#include "base/stopwatch.h"

namespace turnout::cpu {
namespace {

std::string_view host_architecture() { return architecture_with(instruction_sets()); }

struct OwnedMemory : Memory {
  explicit OwnedMemory(int64_t size) : bytes(Bytes::allocate(size)) { point_to(bytes); }
  Bytes bytes;
};

class CpuRecording : public Recording {
 public:
  CpuRecording(int threads, std::vector<Command> commands)
      : commands_(std::move(commands)), shares_(threads) {}

  void start(Queue& /*queue*/, const Borrow& /*borrow*/) override {
    if (commands_.empty() || !commands_[0].is_timed) {
      for (const Command& command : commands_) launch(command);
      return;
    }
    stamps_.assign(1, 0);
    const Stopwatch clock;
    for (const Command& command : commands_) {
      launch(command);
      stamps_.push_back(clock.milliseconds() * 1e3);
    }
  }

  std::vector<double> stamps() override { return stamps_; }

 private:
  /// The tasks that one thread starts on. A cache line each, since threads race on `next`.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void run_tasks(const Command& command, int64_t first, int64_t last) const {
    const abi::CpuKernel kernel = static_cast<const ObjectModule*>(command.module)->kernel();
    const std::vector<int64_t>& ends = command.member_ends;
    if (ends.empty()) return kernel(arguments_.data(), first, last);
    const std::size_t words = arguments_.size() / ends.size();
    for (auto member = std::ranges::upper_bound(ends, first) - ends.begin(); first < last;
         first = ends[member++]) {
      const int64_t start = member == 0 ? 0 : ends[member - 1];
      kernel(&arguments_[member * words], first - start, std::min(last, ends[member]) - start);
    }
  }

  void launch(const Command& command) {
    arguments_.clear();
    for (const Word& word : command.arguments) arguments_.push_back(word.resolve());

    if (command.kind == CommandKind::library)
      return call_lapack(*command.call, arguments_, static_cast<int>(shares_.size()));
    constexpr int64_t work_worth_a_thread = 1 << 16;
    const int64_t threads =
        std::min({std::ssize(shares_), command.tasks, command.work / work_worth_a_thread});
    if (threads <= 1) {
      run_tasks(command, 0, command.tasks);
      return;
    }
    // A thread gets the same rows in one kernel after another, so they stay in its cache. It turns
    // to the other shares only when its own is done.
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].next = command.tasks * i / threads;
      shares_[i].end = command.tasks * (i + 1) / threads;
    }
    const int64_t chunk = std::max<int64_t>(command.tasks / (threads * 16), 1);
    const auto work = [&](std::size_t own) {
      for (int64_t i = 0; i < threads; ++i) {
        Share& share = shares_[(own + i) % threads];
        for (int64_t first = 0; (first = share.next.fetch_add(chunk)) < share.end;) {
          run_tasks(command, first, std::min(first + chunk, share.end));
        }
      }
    };
    work_together(static_cast<int>(threads), work);
  }

  std::vector<Command> commands_;
  std::vector<Share> shares_;
  std::vector<int64_t> arguments_;
  std::vector<double> stamps_;
};

/// The thread that submits does the work, so any number may at once, and each event is past.
/// executor/background.h has the queue for work that the caller does not wait for.
class CpuQueue final : public Queue {
 public:
  using Queue::Queue;

  Event submit(Recording& recording, const Borrow& borrow) override {
    recording.start(*this, borrow);
    return {};
  }

 private:
  int64_t progress(int64_t wanted, bool /*waits*/) override { return wanted; }
};

class CpuDevice : public Device {
 public:
  CpuDevice(std::string_view architecture, int threads) : threads_(threads) {
    target_ = cpu_target(architecture, threads);
    if (!std::ranges::includes(cpu_target(host_architecture(), 1).features, target_.features)) {
      fail(ErrorCode::device_unavailable, "this processor is {}", host_architecture());
    }
    info_ = {"cpu", fmt::format("{}, {} threads", architecture, threads), Backend::cpu};
  }

  Queue& queue() override { return queue_; }

  void upload(const Memory& destination, int64_t offset, const Bytes& source) override {
    std::memcpy(destination.host + offset, source.data(), source.size());
  }

  void download(const Memory& source, const Bytes& destination) override {
    std::memcpy(destination.data(), source.host, destination.size());
  }

  std::unique_ptr<Module> load(const Bytes& code, const KernelTraits& /*traits*/) override {
    return std::make_unique<ObjectModule>(code);
  }

 protected:
  std::unique_ptr<Recording> make_recording(std::vector<Command> commands) override {
    for (const Command& command : commands) {
      if (command.kind != CommandKind::kernel && command.function != "lapack") {
        fail(ErrorCode::unsupported, "the CPU backend runs only kernels and LAPACK");
      }
    }
    return std::make_unique<CpuRecording>(threads_, std::move(commands));
  }

  std::unique_ptr<Memory> allocate_block(int64_t bytes, Access /*access*/) override {
    return std::make_unique<OwnedMemory>(bytes);
  }

 private:
  int threads_;
  CpuQueue queue_{*this};
};

}  // namespace

std::shared_ptr<Device> open(std::string_view architecture, int threads) {
  const int available = std::min(processor_count(), processor_quota("/"));
  constexpr int most_threads_a_core = 4;
  threads = std::min(threads, most_threads_a_core * processor_count());
  return std::make_shared<CpuDevice>(architecture.empty() ? host_architecture() : architecture,
                                     threads > 0 ? threads : available);
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit
constinit const BackendDescriptor descriptor = {
    .name = "cpu",
    .reach = BackendDescriptor::Reach::host,
    .code = CodeFormat::object,
    .list =
        [] {
          DeviceInfo info = open({}, 0)->info();
          std::ifstream facts("/proc/cpuinfo");
          std::tie(info.vendor, info.identity) = vendor_and_model(facts);
          info.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
          return std::vector{info};
        },
    .open = [](std::optional<std::string_view> detail,
               int threads) { return open(detail.value_or(""), threads); },
};

}  // namespace turnout::cpu
