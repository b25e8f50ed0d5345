#include "formats/models/candidates.h"

#include <set>

#include "api/lazy/state.h"
#include "base/log.h"
#include "executor/devices.h"

namespace turnout {
namespace {

/// The CPU, and each real GPU through one backend.
std::vector<std::string> automatic_candidates() {
  std::vector<std::string> names = {"cpu"};
  std::set<std::string> served;
  for (const Backend backend : {Backend::cuda, Backend::vulkan}) {
    try {
      for (const DeviceInfo& device : list_devices(backend)) {
        if (!device.software && served.insert(device.description).second)
          names.push_back(device.name);
      }
    } catch (const Error& error) {
      log(LogLevel::info, "no {} device: {}", name_of(backend), error.what());
    }
  }
  return names;
}

}  // namespace

std::shared_ptr<Device> open_shared(std::string_view name, int threads) {
  if (name.starts_with("cuda") || name.starts_with("vulkan")) return lazy::place_of(name).device();
  return open_device(name, threads);
}

std::vector<std::shared_ptr<Device>> open_candidates(const LoadOptions& options) {
  std::vector<std::string> names =
      options.device == "auto" ? automatic_candidates() : split_at_commas(options.device);
  // A state ties the work to one device, and a GPU is the best guess.
  if (options.device == "auto" && !options.state.empty() && names.size() > 1) names = {names[1]};
  std::vector<std::shared_ptr<Device>> devices;
  for (const std::string& name : names) {
    devices.push_back(open_shared(name, options.threads));
  }
  return devices;
}

}  // namespace turnout
