#include "executor/devices.h"

#include <algorithm>
#include <cstdlib>

#include "backends/distributed/communicator.h"
#include "base/log.h"

namespace turnout {
namespace {

using Devices = std::vector<std::shared_ptr<Device>>;

}  // namespace

std::string full_device_name(std::string_view name) {
  const std::optional<Backend> backend = find_backend(name);
  if (backend == Backend::cpu) return "cpu";
  return backend && name == name_of(*backend) ? fmt::format("{}:{}", name, default_gpu(*backend))
                                              : std::string(name);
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
      capability_of(target.architecture) < capability_of(needs.architecture)) {
    return fmt::format("the plan is for {} {}, but device '{}' is {}", name_of(needs.backend),
                       needs.architecture, device.info().name, target.architecture);
  }
  for (const std::string& feature : needs.features) {
    if (!target.has(feature))
      return fmt::format("the plan needs {}, which device '{}' lacks", feature, device.info().name);
  }
  for (const std::string& feature : needs.features) {
    if (const std::optional<std::string> fault = device.load_library(feature))
      return fmt::format("the plan needs {} on device '{}': {}", feature, device.info().name,
                         *fault);
  }
  return std::nullopt;
}

bool is_same_gpu(const DeviceInfo& a, const DeviceInfo& b) {
  // One driver lists a GPU once, though it may give identical ones, or the parts of one, one UUID.
  const bool has_uuid = a.uuid.find_first_not_of('\0') != std::string::npos;
  return has_uuid && a.uuid == b.uuid && (a.backend != b.backend || a.driver != b.driver);
}

bool is_device_fault(const Error& error) {
  return error.code() == ErrorCode::device_unavailable ||
         error.code() == ErrorCode::device_failure || error.code() == ErrorCode::out_of_memory;
}

std::vector<DeviceInfo> visible_gpus() {
  const auto list = [](Backend backend) -> std::vector<DeviceInfo> {
    try {
      return list_devices(backend);
    } catch (const Error& error) {
      log(error.code() == ErrorCode::device_unavailable ? LogLevel::info : LogLevel::warning,
          "no {} device: {}", name_of(backend), error.what());
      return {};
    }
  };
  std::vector<DeviceInfo> gpus;
  std::vector<std::string_view> restricted;  // drivers, of whose GPUs the user has hidden some
  for (const Backend backend : gpu_backends()) {
    const std::vector<DeviceInfo> found = list(backend);
    for (const DeviceInfo& gpu : found) {
      const auto is_twin = [&](const DeviceInfo& other) { return is_same_gpu(gpu, other); };
      const auto drives = [&](std::string_view prefix) { return gpu.driver.starts_with(prefix); };
      // A rank leaves the other GPUs to the other ranks.
      const Communicator* const job = Communicator::current();
      if (job && job->size() > 1 && gpu.name != full_device_name(name_of(backend))) continue;
      if (std::ranges::none_of(restricted, drives) || std::ranges::any_of(gpus, is_twin))
        gpus.push_back(gpu);
    }
    const BackendDescriptor& own = descriptor_of(backend);
    if (!found.empty() && own.visibility_variable && std::getenv(own.visibility_variable))
      restricted.push_back(own.driver_prefix);
  }
  return gpus;
}

void offer_gpus(const std::function<bool(const DeviceInfo&)>& take) {
  std::vector<DeviceInfo> served;
  for (const DeviceInfo& info : visible_gpus()) {
    const auto is_twin = [&](const DeviceInfo& other) { return is_same_gpu(info, other); };
    if (info.software || std::ranges::any_of(served, is_twin)) continue;
    try {
      if (!take(info)) return;
    } catch (const Error& error) {
      if (!is_device_fault(error)) throw;
      log(LogLevel::warning, "{} is left out: {}", info.name, error.what());
      // Another backend may support what this one does not. After any other fault it would fare no
      // better.
      if (error.code() == ErrorCode::device_unavailable) continue;
    }
    served.push_back(info);
  }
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
