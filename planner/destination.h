#pragma once

#include <filesystem>
#include <map>

#include "backends/device.h"
#include "contracts/binding_table.h"
#include "planner/measure/tunings.h"

namespace turnout {

/// A device that a graph may be compiled for.
struct Destination {
  std::string name;
  Target target;
  /// By name, the contracts that must not be chosen here, and why.
  std::map<std::string, std::string> barred;
  /// Null where the device is not present.
  std::shared_ptr<Device> device;
  Tunings tunings;
};

/// `device`, with what has been measured on it and is kept in `cache_folder`. A device whose rates
/// are not there yet is calibrated first.
Destination destination_of(const std::shared_ptr<Device>& device, const BindingTable& bindings,
                           const std::filesystem::path& cache_folder);

/// The kernels that have failed their audit on `device`, with the reasons.
std::map<std::string, std::string> barred_on(const Device& device, const BindingTable& bindings,
                                             const std::filesystem::path& cache_folder);

}  // namespace turnout
