#include "executor/open_plan.h"

#include "base/log.h"
#include "executor/plan_file.h"

namespace turnout {
namespace {

using Devices = std::vector<std::shared_ptr<Device>>;

/// One plan with the devices that can run its parts.
struct Match {
  Plan plan;
  Devices devices;
  std::vector<std::string> misfits;

  /// Each takes the place of the plan's device of its name, or else of the first free one of its
  /// backend.
  Match(Plan whole, const Devices& present) : plan(std::move(whole)), devices(plan.devices.size()) {
    for (const std::shared_ptr<Device>& device : present) {
      std::optional<std::size_t> place;
      for (std::size_t i = devices.size(); i-- > 0;) {
        if (devices[i] || plan.devices[i].backend != device->target().backend) continue;
        place = i;
        if (plan.devices[i].name == device->info().name) break;
      }
      if (!place) continue;
      if (std::optional<std::string> reason = misfit(plan.devices[*place], *device)) {
        misfits.push_back(std::move(*reason));
      } else {
        devices[*place] = device;
      }
    }
  }

  bool serves(const Route& route) const {
    return std::ranges::all_of(route.devices,
                               [&](int device) { return devices[device] != nullptr; });
  }

  bool runs() const {
    return std::ranges::any_of(routes_of(plan), [&](const Route& route) { return serves(route); });
  }
};

Match best_match(const std::vector<Plan>& plans, const Devices& present) {
  std::vector<Match> matches;
  for (const Plan& plan : plans) matches.emplace_back(plan, present);
  return std::move(*std::ranges::min_element(matches, {}, [](const Match& match) {
    return std::pair(!match.runs(), match.misfits.size());
  }));
}

std::set<std::string> names_in(const std::vector<Plan>& plans, Backend backend) {
  std::set<std::string> names;
  for (const Plan& plan : plans) {
    for (const Plan::DeviceNeeds& needs : plan.devices) {
      if (needs.backend == backend) names.insert(needs.name);
    }
  }
  return names;
}

/// A software driver, and a second way to a GPU, serve only where nothing else does.
Devices open_present(const std::vector<Plan>& plans, const OpenDevice& open,
                     std::vector<std::string>& absences) {
  Devices present;
  Devices spare;
  for (const Backend backend : {Backend::cpu, Backend::cuda, Backend::vulkan}) {
    for (const std::string& name : names_in(plans, backend)) {
      try {
        std::shared_ptr<Device> device = open(name);
        const bool is_served = std::ranges::any_of(present, [&](const auto& other) {
          return other->info().backend != backend &&
                 other->info().description == device->info().description &&
                 best_match(plans, {other}).misfits.empty();
        });
        (is_served || device->info().software ? spare : present).push_back(std::move(device));
      } catch (const Error& error) {
        if (error.code() != ErrorCode::device_unavailable) throw;
        absences.emplace_back(error.what());
      }
    }
  }
  if (!spare.empty() && !best_match(plans, present).runs())
    present.insert(present.end(), spare.begin(), spare.end());
  return present;
}

}  // namespace

std::unique_ptr<Program> open_plan(const std::filesystem::path& path, const OpenOptions& options) {
  const std::vector<Plan> plans = load_plans(path, options.mmap);
  const OpenDevice open = options.open ? options.open : [&](std::string_view name) {
    return open_device(name, options.threads);
  };
  const bool is_automatic = options.device == "auto";
  std::vector<std::string> reasons;
  Devices present;
  if (is_automatic) {
    present = open_present(plans, open, reasons);
  } else {
    for (const std::string& name : split_at_commas(options.device)) present.push_back(open(name));
  }

  Match match = best_match(plans, present);
  Plan& plan = match.plan;
  reasons.insert(reasons.begin(), match.misfits.begin(), match.misfits.end());
  if (!reasons.empty() && !(is_automatic && match.runs()))
    fail(ErrorCode::device_unavailable, "{}", fmt::join(reasons, "; "));
  const std::vector<Route> routes = routes_of(plan);
  if (!match.runs()) {
    const Plan::DeviceNeeds& needs = plan.devices[*routes[0].devices.rbegin()];
    fail(ErrorCode::device_unavailable, "the plan is for {} {}, and has no route on '{}'",
         name_of(needs.backend), needs.architecture, options.device);
  }
  // A plan for several targets expects some to be absent, but not that one is there and unfit.
  for (std::size_t i = 0; i < reasons.size(); ++i)
    log(i < match.misfits.size() ? LogLevel::warning : LogLevel::info,
        "a part of the plan is left out: {}", reasons[i]);
  for (const Route& route : routes) {
    if (!match.serves(route)) plan.steps[route.steps.data() - plan.steps.data() - 1].tasks = 0;
  }
  set_memory_limits(plan, options.memory_limits);
  if (!match.devices[0]) match.devices[0] = open("cpu");
  auto program = std::make_unique<Program>(std::move(plan), std::move(match.devices));
  program->drop_uploaded_constants();
  return program;
}

}  // namespace turnout
