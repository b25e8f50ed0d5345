#include "api/models/targets.h"

#include "api/models/loading.h"
#include "base/suggest.h"
#include "kernels/cache.h"
#include "planner/selection/user_contracts.h"

namespace turnout {
namespace {

Destination parse_target(std::string_view name, const LoadOptions& options) {
  std::vector<std::string_view> forms = {"cpu", "cpu:ARCHITECTURE"};
  std::vector<std::string> examples = {"cpu"};
  for (const Backend backend : all_backends()) {
    const BackendDescriptor& own = descriptor_of(backend);
    if (!own.find_target) continue;
    if (std::optional<Target> target = own.find_target(name)) {
      if (options.driver_only) target->drop_libraries();
      return {std::string(own.name), std::move(*target)};
    }
    forms.push_back(own.target_form);
    examples.insert(examples.end(), own.target_examples.begin(), own.target_examples.end());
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
  fail(ErrorCode::invalid_argument, "'{}' is not a target; expected {} or {}{}", name,
       fmt::join(forms.begin(), forms.end() - 1, ", "), forms.back(), did_you_mean(name, examples));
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
    std::vector<Backend> backends = gpu_backends();
    backends.push_back(Backend::cpu);
    for (const Backend backend : backends) {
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
