#include "backends/cpu/cpu_device.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/object_module.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/quota.h"
#include "backends/cpu/recording.h"
#include "backends/distributed/launcher.h"
#include "base/parallel.h"

namespace turnout::cpu {
namespace {

std::string host_architecture() { return architecture_with(instruction_sets()); }

struct OwnedMemory : Memory {
  explicit OwnedMemory(int64_t size) : bytes(Bytes::allocate(size)) { point_to(bytes); }
  Bytes bytes;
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
      if (command.kind != CommandKind::kernel && command.function != "lapack" &&
          command.function != "mpi") {
        fail(ErrorCode::unsupported, "the CPU backend runs only kernels, LAPACK and MPI");
      }
    }
    return cpu::record(threads_, std::move(commands));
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
  // The ranks of a job share their host. A launcher may have bound each to its part already.
  const int ranks = Launcher::find().value_or(Launcher{.ranks_here = 1}).ranks_here;
  const int on_host =
      std::min(static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), processor_quota("/"));
  const int available = std::min(processor_count(), std::max(on_host / ranks, 1));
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
