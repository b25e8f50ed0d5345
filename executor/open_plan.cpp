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
    // The host may call MPI even where it may not compute.
    const auto computes_on_host = [](const Plan::Step& step) {
      return step.device == 0 && !as_collective(step.call) &&
             (step.kind == Plan::Kind::kernel || step.kind == Plan::Kind::library);
    };
    return std::ranges::all_of(route.devices, [&](int device) {
      return devices[device] || (device == 0 && route.devices.size() > 1 &&
                                 std::ranges::none_of(route.steps, computes_on_host));
    });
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

/// Opens what `auto` stands for.
class Search {
 public:
  Search(const std::vector<Plan>& plans, const OpenDevice& open) : plans_(plans), open_(open) {}

  /// A software driver, and a second way to a GPU, serve only where nothing else does.
  Devices open_present() {
    absences.clear();
    Devices present;
    Devices spare;
    std::vector<Backend> backends = gpu_backends();
    backends.insert(backends.begin(), Backend::cpu);
    for (const Backend backend : backends) {
      std::set<std::string> taken;
      for (const std::string& name : names_in(plans_, backend))
        taken.insert(full_device_name(name));
      for (const std::string& name : names_in(plans_, backend)) {
        std::shared_ptr<Device> device = try_to_open(name);
        if (!device && faults.contains(full_device_name(name))) device = stand_in(backend, taken);
        if (device) (is_spare(device->info(), present) ? spare : present).push_back(device);
      }
    }
    if (!spare.empty() && !best_match(plans_, present).runs())
      present.insert(present.end(), spare.begin(), spare.end());
    return present;
  }

  std::vector<std::string> absences;
  /// By name, the devices that are there but busy or full. They are not tried again.
  std::map<std::string, Error> faults;

 private:
  std::shared_ptr<Device> try_to_open(const std::string& name) {
    try {
      if (!faults.contains(full_device_name(name))) return open_(name);
    } catch (const Error& error) {
      if (!is_device_fault(error)) throw;
      if (error.code() == ErrorCode::device_unavailable) {
        absences.emplace_back(error.what());
      } else {
        faults.emplace(full_device_name(name), error);
      }
    }
    return nullptr;
  }

  std::shared_ptr<Device> stand_in(Backend backend, std::set<std::string>& taken) {
    for (const DeviceInfo& gpu : gpus()) {
      if (gpu.backend != backend || gpu.software || !taken.insert(gpu.name).second) continue;
      const std::shared_ptr<Device> device = try_to_open(gpu.name);
      if (device && best_match(plans_, {device}).misfits.empty()) return device;
    }
    return nullptr;
  }

  bool is_spare(const DeviceInfo& info, const Devices& present) {
    if (info.software) return true;
    using enum BackendDescriptor::Reach;
    if (descriptor_of(info.backend).reach != portable) return false;
    const bool is_served = std::ranges::any_of(present, [&](const auto& other) {
      return is_same_gpu(other->info(), info) && best_match(plans_, {other}).misfits.empty();
    });
    const bool has_vendors = std::ranges::any_of(
        present, [](const auto& other) { return other->target().descriptor().reach == vendor; });
    if (is_served || (!has_vendors && faults.empty())) return is_served;
    return std::ranges::count(gpus(), info.name, &DeviceInfo::name) == 0 ||
           std::ranges::any_of(gpus(), [&](const DeviceInfo& other) {
             return faults.contains(other.name) && is_same_gpu(other, info);
           });
  }

  /// Listing them starts every driver, so it waits until there is a need.
  const std::vector<DeviceInfo>& gpus() {
    if (!gpus_) gpus_ = visible_gpus();
    return *gpus_;
  }

  const std::vector<Plan>& plans_;
  const OpenDevice& open_;
  std::optional<std::vector<DeviceInfo>> gpus_;
};

std::unique_ptr<Program> open_match(Match match, const Search& search, const OpenDevice& open,
                                    const OpenOptions& options) {
  Plan& plan = match.plan;
  std::vector<std::string> reasons = match.misfits;
  for (const auto& fault : search.faults) reasons.emplace_back(fault.second.what());
  const std::size_t unexpected = reasons.size();
  reasons.insert(reasons.end(), search.absences.begin(), search.absences.end());
  if (!reasons.empty() && !(options.device == "auto" && match.runs())) {
    fail(search.faults.empty() ? ErrorCode::device_unavailable
                               : search.faults.begin()->second.code(),
         "{}", fmt::join(reasons, "; "));
  }
  const std::vector<Route> routes = routes_of(plan);
  if (!match.runs()) {
    const Plan::DeviceNeeds& needs = plan.devices[*routes[0].devices.rbegin()];
    fail(ErrorCode::device_unavailable, "the plan is for {} {}, and has no route on '{}'",
         name_of(needs.backend), needs.architecture, options.device);
  }
  // A plan for several targets expects some to be absent, but not that one is there and unfit.
  for (std::size_t i = 0; i < reasons.size(); ++i)
    log(i < unexpected ? LogLevel::warning : LogLevel::info, "a part of the plan is left out: {}",
        reasons[i]);
  for (const Route& route : routes) {
    if (!match.serves(route)) plan.steps[route.steps.data() - plan.steps.data() - 1].tasks = 0;
  }
  set_memory_limits(plan, options.memory_limits);
  if (!match.devices[0]) match.devices[0] = open("cpu");
  auto program = std::make_unique<Program>(std::move(plan), std::move(match.devices));
  program->drop_uploaded_constants();
  return program;
}

}  // namespace

std::unique_ptr<Program> open_plan(const std::filesystem::path& path, const OpenOptions& options) {
  return open_best_of(load_plans(path, options.mmap), options);
}

std::unique_ptr<Program> open_best_of(const std::vector<Plan>& plans, const OpenOptions& options) {
  const OpenDevice open = options.open ? options.open : [&](std::string_view name) {
    return open_device(name, options.threads);
  };
  Search search(plans, open);
  if (options.device != "auto") {
    Devices named;
    for (const std::string& name : split_at_commas(options.device)) named.push_back(open(name));
    return open_match(best_match(plans, named), search, open, options);
  }
  for (;;) {
    const Match match = best_match(plans, search.open_present());
    try {
      return open_match(match, search, open, options);
    } catch (const Error& error) {
      // A program leaves out a full GPU by itself, unless every route needs it.
      const auto gpu = std::ranges::find_if(match.devices, [](const auto& device) {
        return device && device->info().backend != Backend::cpu;
      });
      if (error.code() != ErrorCode::out_of_memory || gpu == match.devices.end() || !match.runs() ||
          !search.faults.emplace((*gpu)->info().name, error).second) {
        throw;
      }
    }
  }
}

}  // namespace turnout
