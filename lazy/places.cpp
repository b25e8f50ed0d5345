// The devices that lazy work has opened, and their memory.
#include <mutex>

#include "executor/allocator.h"
#include "executor/devices.h"
#include "lazy/backlog.h"
#include "lazy/evaluation.h"
#include "lazy/settings.h"
#include "lazy/state.h"

namespace turnout::lazy {
namespace {

struct Places {
  Mutex mutex;
  std::map<std::string, std::shared_ptr<Allocator>, std::less<>> by_name;
};

/// Never destroyed: tensors may outlive `main`, and drivers shut down in their own order.
Places& places() {
  static auto* const all = new Places;
  return *all;
}

}  // namespace

Allocator& place_of(std::string_view name) {
  Places& all = places();
  const std::scoped_lock lock(all.mutex);
  const std::string full = name.starts_with("cpu") ? std::string(name) : full_device_name(name);
  if (!all.by_name.contains(full)) {
    const auto place = std::make_shared<Allocator>(open_device(full));
    place->device()->set_cache(*place);
    all.by_name.emplace(full, place);
  }
  return *all.by_name.at(full);
}

Allocator& host() {
  static constinit std::atomic<Allocator*> known = nullptr;
  if (!known) known = &place_of("cpu");
  return *known;
}

std::vector<Allocator*> open_places() {
  const std::scoped_lock lock(places().mutex);
  std::vector<Allocator*> open;
  for (const auto& entry : places().by_name) open.push_back(entry.second.get());
  return open;
}

}  // namespace turnout::lazy

namespace turnout {

MemoryUse memory_use(std::string_view device) {
  const auto [in_use, cached] = lazy::place_of(device).use();
  return {in_use, cached};
}

void set_memory_limit(std::string_view device, int64_t bytes) {
  Allocator& place = lazy::place_of(device);
  place.set_limit(bytes);
  lazy::note_memory_limit(place, bytes);
}

}  // namespace turnout
