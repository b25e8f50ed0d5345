#include "executor/devices.h"

#include <charconv>

namespace turnout {
namespace {

using Devices = std::vector<std::shared_ptr<Device>>;

int capability(std::string_view architecture) {
  int number = 0;
  if (architecture.starts_with("sm_"))
    std::from_chars(architecture.begin() + 3, architecture.end(), number);
  return number;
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

std::optional<std::string> misfit(const Plan::DeviceNeeds& needs, const Device& device) {
  const Target& target = device.target();
  if (target.backend != needs.backend ||
      capability(target.architecture) < capability(needs.architecture)) {
    return fmt::format("the plan is for {} {}, but device '{}' is {}", name_of(needs.backend),
                       needs.architecture, device.info().name, target.architecture);
  }
  for (const std::string& feature : needs.features) {
    if (!target.has(feature))
      return fmt::format("the plan needs {}, which device '{}' lacks", feature, device.info().name);
  }
  return std::nullopt;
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
