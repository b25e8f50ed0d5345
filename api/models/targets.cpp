#include "api/models/targets.h"

#include <charconv>

#include "api/models/loading.h"
#include "base/suggest.h"
#include "kernels/cache.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

Destination parse_target(std::string_view name, const LoadOptions& options) {
  if (name == "vulkan") return {"vulkan", vulkan_target()};
  if (constexpr std::string_view cuda = "cuda:sm_"; name.starts_with(cuda)) {
    int capability = 0;
    const char* end = std::from_chars(name.begin() + cuda.size(), name.end(), capability).ptr;
    const bool is_exact = name == "cuda:sm_90a";
    if ((end == name.end() || is_exact) && capability >= oldest_capability && capability < 1000) {
      Destination destination{"cuda", cuda_target(capability)};
      if (!is_exact) destination.target.features.erase(warpgroup_feature);  // later GPUs lack it
      if (!options.driver_only)
        destination.target.features.insert(cuda_libraries.begin(), cuda_libraries.end());
      return destination;
    }
  }
  const std::shared_ptr<Device> cpu = open_device("cpu", options.threads);
  const Target& host = cpu->target();
  if (name == "cpu") {
    return {.name = "cpu",
            .target = host,
            .barred = barred_on(*cpu, load_bindings(options.contracts),
                                kernels::Cache::default_folder())};
  }
  if (name.starts_with("cpu:"))
    return {"cpu",
            cpu_target(name.substr(4), options.threads > 0 ? options.threads : host.limits.units)};
  fail(ErrorCode::invalid_argument,
       "'{}' is not a target; expected cpu, cpu:ARCHITECTURE, vulkan or cuda:sm_NN{}", name,
       did_you_mean(name,
                    std::to_array<std::string>({"cpu", "vulkan", "cuda:sm_80", "cuda:sm_90"})));
}

}  // namespace

std::vector<std::vector<Destination>> destinations_for(const std::vector<std::string>& targets,
                                                       const LoadOptions& options) {
  if (targets.empty()) return {find_destinations(options, load_bindings(options.contracts))};
  if (options.device != "auto")
    fail(ErrorCode::invalid_argument, "give targets or a device, not both");
  // By length first, so that sm_100 precedes sm_90.
  using Architectures = std::map<std::pair<std::size_t, std::string>, Destination, std::greater<>>;
  std::map<Backend, Architectures> named;
  for (const std::string& name : targets) {
    const Destination destination = parse_target(name, options);
    const std::string& architecture = destination.target.architecture;
    const char* suffix = destination.target.has(warpgroup_feature) ? "a" : "";
    named[destination.target.backend].emplace(std::pair(architecture.size(), architecture + suffix),
                                              destination);
  }
  if (!options.state.empty()) {
    std::vector<std::vector<Destination>> singles;
    for (const Backend backend : {Backend::cuda, Backend::vulkan, Backend::cpu}) {
      for (const auto& entry : named[backend]) singles.push_back({entry.second});
    }
    return singles;
  }
  std::vector<std::vector<Destination>> combinations(1);
  for (const auto& [backend, architectures] : named) {
    for (const std::vector<Destination>& earlier : std::exchange(combinations, {})) {
      for (const auto& entry : architectures)
        combinations.emplace_back(earlier).push_back(entry.second);
    }
  }
  return combinations;
}

}  // namespace turnout
