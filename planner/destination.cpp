#include "planner/destination.h"

#include "planner/measure/calibration.h"

namespace turnout {

Destination destination_of(const std::shared_ptr<Device>& device, const BindingTable& /*bindings*/,
                           const std::filesystem::path& cache_folder) {
  Destination destination{.name = device->info().name, .target = device->target(), .device = device};
  destination.target.rates = calibrated_rates(*device, cache_folder);
  return destination;
}

}  // namespace turnout
