#include "executor/devices.h"

#include "base/log.h"
#include "executor/route.h"

namespace turnout {
namespace {

using Devices = std::vector<std::shared_ptr<Device>>;

/// Each takes the place of the plan's device of its name, or else of the first free one of its
/// backend.
Devices assign(const Plan& plan, std::string_view names, const OpenDevice& open) {
  Devices devices(plan.devices.size());
  for (const std::string& name : split_at_commas(names)) {
    std::shared_ptr<Device> device = open(name);
    std::optional<std::size_t> place;
    for (std::size_t i = devices.size(); i-- > 0;) {
      if (devices[i] || plan.devices[i].backend != device->target().backend) continue;
      place = i;
      if (plan.devices[i].name == device->info().name) break;
    }
    if (place) devices[*place] = std::move(device);
  }
  return devices;
}

}  // namespace

std::string full_device_name(std::string_view name) {
  if (name.starts_with("cpu:")) return "cpu";
  return name == "vulkan" || name == "cuda" ? fmt::format("{}:0", name) : std::string(name);
}

std::vector<std::string> split_at_commas(std::string_view list) {
  std::vector<std::string> names(1);
  for (const char c : list) {
    if (c == ',') {
      names.emplace_back();
    } else {
      names.back() += c;
    }
  }
  return names;
}

void set_memory_limits(Plan& plan, const MemoryLimits& limits) {
  for (const auto& [name, bytes] : limits) {
    const auto device = std::ranges::find(
        plan.devices, full_device_name(name),
        [](const Plan::DeviceNeeds& needs) { return full_device_name(needs.name); });
    if (device == plan.devices.end())
      fail(ErrorCode::invalid_argument,
           "there is a memory limit for '{}', which the plan does not use", name);
    device->memory_limit = bytes;
  }
}

Devices open_devices_for(Plan& plan, std::string_view names, const OpenDevice& open) {
  const std::vector<Route> routes = routes_of(plan);
  Devices devices = names == "auto" ? Devices(plan.devices.size()) : assign(plan, names, open);
  std::optional<Error> absence;
  for (std::size_t i = 0; names == "auto" && i < devices.size(); ++i) {
    try {
      devices[i] = open(plan.devices[i].name);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_unavailable) throw;
      absence = error;
    }
  }
  bool any_is_left = false;
  for (const Route& route : routes) {
    const bool is_served =
        std::ranges::all_of(route.devices, [&](int device) { return devices[device] != nullptr; });
    any_is_left = any_is_left || is_served;
    if (!is_served && route.steps.data() != plan.steps.data())
      plan.steps[route.steps.data() - plan.steps.data() - 1].tasks = 0;
  }
  if (absence && !any_is_left) throw Error(*absence);
  if (absence) log(LogLevel::warning, "a part of the plan is left out: {}", absence->what());
  if (!any_is_left) {
    const Plan::DeviceNeeds& needs = plan.devices[*routes[0].devices.rbegin()];
    fail(ErrorCode::device_unavailable, "the plan is for {} {}, and has no route on '{}'",
         name_of(needs.backend), needs.architecture, names);
  }
  if (!devices[0]) devices[0] = open("cpu");
  return devices;
}

Devices devices_for(const Plan& plan, std::span<const std::shared_ptr<Device>> open) {
  Devices devices;
  for (const Plan::DeviceNeeds& needs : plan.devices) {
    const auto found =
        std::ranges::find(open, needs.name, [](const auto& device) { return device->info().name; });
    devices.push_back(found == open.end() ? open_device(needs.name) : *found);
  }
  return devices;
}

}  // namespace turnout
