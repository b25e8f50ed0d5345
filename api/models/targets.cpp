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
  // By length first, so that sm_100 precedes sm_90. Of one architecture, the richer goes first.
  using Rank = std::tuple<std::size_t, std::string, std::size_t>;
  std::map<Backend, std::map<Rank, Destination, std::greater<>>> named;
  const auto add = [&](std::string_view name) {
    const Destination destination = parse_target(name, options);
    const Target& target = destination.target;
    named[target.backend].emplace(
        Rank(target.architecture.size(), target.architecture, target.features.size()), destination);
    return target.descriptor();
  };
  for (const std::string& name : targets) {
    // A plan for a portable backend still runs where the optional features are missing.
    if (const BackendDescriptor own = add(name); own.reach == BackendDescriptor::Reach::portable)
      add(own.name);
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
