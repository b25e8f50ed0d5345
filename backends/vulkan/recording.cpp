#include "backends/vulkan/recording.h"

#include <algorithm>

#include "backends/vulkan/encoding.h"
#include "backends/vulkan/queue.h"

namespace turnout::vulkan {
namespace {

/// Vulkan cannot change a command buffer, so there is one for each of the last few sets of
/// addresses.
class VulkanRecording : public Recording {
 public:
  VulkanRecording(Device& device, Connection& connection, std::vector<Command> commands)
      : device_(device),
        connection_(connection),
        waves_(std::move(commands)),
        timers_(connection_.handle, api().vkDestroyQueryPool) {
    const std::vector<Command>& all = waves_.commands;
    if (!all.empty() && all[0].is_timed) create_timers(all.size() + 1);
    std::map<const Memory*, bool> found;
    for (const Command& command : all) {
      for (const Word& word : command.arguments) {
        if (word.memory) found[word.memory] |= command.kind == CommandKind::copy;
      }
    }
    operands_.assign(found.begin(), found.end());
    version_for_now();
  }

  void start(Queue& queue, const Borrow& /*borrow*/) override {
    Version& version = version_for_now();
    version.last_run = static_cast<VulkanQueue&>(queue).give(version.encoding.buffers());
    version.encoding.note_submitted();
  }

  std::vector<double> stamps() override {
    if (timer_count_ == 0) return {};
    std::vector<uint64_t> ticks(timer_count_);
    connection_.check(
        api().vkGetQueryPoolResults(timers_.device, timers_.handle, 0, timer_count_,
                                    ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read the timers");
    const Adapter& adapter = connection_.adapter;
    const uint64_t valid = UINT64_MAX >> (64 - adapter.timestamp_bits);
    std::vector<double> microseconds;
    for (const uint64_t tick : ticks)
      microseconds.push_back(static_cast<double>((tick - ticks[0]) & valid) *
                             adapter.nanoseconds_a_tick / 1e3);
    return microseconds;
  }

 private:
  /// Of each operand: its address, and for one that is copied which buffer that is.
  using Places = std::vector<std::pair<int64_t, int64_t>>;
  struct Version {
    explicit Version(VulkanRecording& owner)
        : places(owner.places_),
          encoding(owner.device_, owner.connection_, owner.waves_, owner.timers_.handle) {}

    Places places;
    Encoding encoding;
    Event last_run;
  };

  Version& version_for_now() {
    constexpr std::size_t most_versions = 16;
    places_.clear();
    for (const auto& [memory, is_copied] : operands_)
      places_.emplace_back(memory->address, is_copied ? memory->serial : 0);
    if (const auto found = std::ranges::find(versions_, places_, &Version::places);
        found != versions_.end()) {
      versions_.splice(versions_.begin(), versions_, found);
      return versions_.front();
    }
    if (versions_.size() == most_versions) {
      versions_.back().last_run.wait();
      versions_.pop_back();
    }
    return versions_.emplace_front(*this);
  }

  void create_timers(uint32_t count) {
    if (connection_.adapter.timestamp_bits == 0)
      fail(ErrorCode::unsupported, "{} has no timer", device_.info().name);
    const VkQueryPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = count};
    connection_.check(timers_.create(api().vkCreateQueryPool, pool), "create timers");
    timer_count_ = count;
  }

  Device& device_;
  Connection& connection_;
  Waves waves_;
  std::vector<std::pair<const Memory*, bool>> operands_;  // with whether it is copied
  Owned<VkQueryPool> timers_;
  uint32_t timer_count_ = 0;
  Places places_;
  std::list<Version> versions_;  // the most recently used first
};

}  // namespace

std::unique_ptr<Recording> record(Device& device, Connection& connection,
                                  std::vector<Command> commands) {
  return std::make_unique<VulkanRecording>(device, connection, std::move(commands));
}

}  // namespace turnout::vulkan
