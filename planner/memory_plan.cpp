#include "planner/memory_plan.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "planner/occupancy.h"

namespace turnout {
namespace {

struct Tenant {
  int buffer;
  int64_t bytes;
  /// Time is counted in arrivals: this is the last tenant that comes while this one is live.
  int last_rival = INT32_MAX;
  int64_t offset = 0;
};

/// Those of `device`, in the order in which they come to life.
std::vector<Tenant> find_tenants(const Plan& plan, int device) {
  std::vector<std::size_t> last_step(plan.buffers.size());
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (argument.buffer >= 0) last_step[argument.buffer] = i;
    }
  }
  std::vector<Tenant> tenants;
  std::vector<bool> seen(plan.buffers.size());
  std::multimap<std::size_t, int> live;  // by the last step that needs each
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    for (const Plan::Argument& argument : step.arguments) {
      if (argument.buffer < 0 || seen[argument.buffer]) continue;
      seen[argument.buffer] = true;
      const Plan::Buffer& buffer = plan.buffers[argument.buffer];
      if (buffer.storage != Plan::Storage::arena || buffer.device != device) continue;
      live.emplace(last_step[argument.buffer], tenants.size());
      tenants.push_back({argument.buffer, std::max<int64_t>(typical_value(buffer.bytes), 1)});
    }
    // The next pass needs whatever was there before the first.
    const bool loops = step.kind == Plan::Kind::repeat || step.kind == Plan::Kind::loop;
    while (loops && !live.empty() && live.begin()->first < i + step.span)
      live.emplace(i + step.span, live.extract(live.begin()).mapped());
    while (!live.empty() && live.begin()->first <= i)
      tenants[live.extract(live.begin()).mapped()].last_rival = std::ssize(tenants) - 1;
  }
  return tenants;
}

/// The largest first, each as low as it fits.
void pack(std::vector<Tenant>& tenants) {
  std::vector<int> order(tenants.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-tenants[i].bytes, i); });
  Occupancy occupancy(static_cast<int>(tenants.size()));
  for (const int i : order)
    tenants[i].offset = occupancy.take(i, tenants[i].last_rival, tenants[i].bytes);
}

/// A tenant is ordered against the two that lie next to it when it comes. All else follows.
void add_placements(const std::vector<Tenant>& tenants, std::vector<Plan::Placement>& placements) {
  using Position = std::pair<int64_t, int>;
  std::map<Position, Plan::Placement> all;
  std::set<Position> live;
  std::multimap<int, Position> leaving;
  for (int i = 0; i < std::ssize(tenants); ++i) {
    const Position own = {tenants[i].offset, i};
    all[own].buffer = tenants[i].buffer;
    const auto here = live.insert(own).first;
    if (here != live.begin()) all[own].above.push_back(all[*std::prev(here)].buffer);
    if (std::next(here) != live.end()) all[*std::next(here)].above.push_back(tenants[i].buffer);
    leaving.emplace(tenants[i].last_rival, own);
    while (const auto gone = leaving.extract(i)) live.erase(gone.mapped());
  }
  for (auto& entry : all) placements.push_back(std::move(entry.second));
}

}  // namespace

std::vector<Plan::Placement> plan_memory(const Plan& plan) {
  std::vector<Plan::Placement> placements;
  for (int device = 0; device < std::ssize(plan.devices); ++device) {
    std::vector<Tenant> tenants = find_tenants(plan, device);
    pack(tenants);
    add_placements(tenants, placements);
  }
  return placements;
}

}  // namespace turnout
