#include "planner/destination.h"

namespace turnout {

Destination destination_of(const std::shared_ptr<Device>& device, const BindingTable& /*bindings*/,
                           const std::filesystem::path& /*cache_folder*/) {
  return {device->info().name, device->target()};
}

}  // namespace turnout
