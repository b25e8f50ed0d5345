#include "api/models/candidates.h"

#include <algorithm>

#include "executor/allocator.h"
#include "executor/devices.h"
#include "lazy/state.h"

namespace turnout {
namespace {

/// Throws unless `device` can hold the weights and the inputs of `graph` now.
void expect_room(Device& device, const Graph& graph) {
  constexpr int64_t block_bytes = 256 << 20;
  int64_t bytes = 0;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::constant || node.op == Op::input) bytes += node.type().bytes().bounds().low;
  }
  std::vector<std::unique_ptr<Memory>> blocks;
  for (; bytes > 0; bytes -= block_bytes)
    blocks.push_back(device.allocate(std::min(bytes, block_bytes), Access::device_only));
}

std::vector<std::shared_ptr<Device>> open_automatically(const LoadOptions& options,
                                                        const Graph* graph) {
  std::vector<std::shared_ptr<Device>> devices = {open_shared("cpu", options.threads)};
  offer_gpus([&](const DeviceInfo& info) {
    const std::shared_ptr<Device> device = open_shared(info.name, options.threads);
    if (options.state.empty()) {
      devices.push_back(device);
      return true;
    }
    // A state ties the work to one device, with no other route to fall back on. A GPU is the best
    // guess.
    const bool may_stream = std::ranges::any_of(options.memory_limits, [&](const auto& limit) {
      return full_device_name(limit.first) == info.name;
    });
    if (graph && !may_stream) expect_room(*device, *graph);
    devices = {device};
    return false;
  });
  return devices;
}

}  // namespace

std::shared_ptr<Device> open_shared(std::string_view name, int threads) {
  if (find_backend(name).value_or(Backend::cpu) != Backend::cpu)
    return lazy::place_of(name).device();
  return open_device(name, threads);
}

std::vector<std::shared_ptr<Device>> open_candidates(const LoadOptions& options,
                                                     const Graph* graph) {
  if (options.device == "auto") return open_automatically(options, graph);
  std::vector<std::shared_ptr<Device>> devices;
  for (const std::string& name : split_at_commas(options.device))
    devices.push_back(open_shared(name, options.threads));
  return devices;
}

}  // namespace turnout
