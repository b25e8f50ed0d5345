#include "planner/destination.h"

#include "planner/audit/findings.h"
#include "planner/measure/calibration.h"

namespace turnout {

std::map<std::string, std::string> barred_on(const Device& device, const BindingTable& bindings,
                                             const std::filesystem::path& cache_folder) {
  const audit::Bars bars(device, cache_folder);
  std::map<std::string, std::string> barred;
  for (const Contract& contract : bindings.contracts()) {
    if (contract.backend != device.target().backend) continue;
    if (std::optional<std::string> reason = bars.find(contract))
      barred[contract.name] = std::move(*reason);
  }
  return barred;
}

Destination destination_of(const std::shared_ptr<Device>& device, const BindingTable& bindings,
                           const std::filesystem::path& cache_folder) {
  Destination destination{
      .name = device->info().name, .target = device->target(), .device = device};
  destination.target.rates = calibrated_rates(*device, cache_folder);
  const Records records(*device, cache_folder);
  destination.tunings = Tunings::read(records, destination.target.limits.units);
  destination.barred = barred_on(*device, bindings, cache_folder);
  return destination;
}

}  // namespace turnout
