#include "planner/memory/memory_plan.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

#include "planner/memory/occupancy.h"

namespace turnout {
namespace {

struct Tenant {
  int buffer;
  int64_t bytes;
  /// Time is counted in arrivals: this is the last tenant that comes while this one is live.
  int last_rival = INT32_MAX;
  int64_t offset = 0;
};

/// For how many steps after its last use `buffer` is left alone. On a GPU, a step that took it over
/// could not run beside those that use it. Only buffers far below the `largest` are worth the room.
std::size_t rest_of(const Plan& plan, const Plan::Buffer& buffer, int64_t largest) {
  const Plan::DeviceNeeds& device = plan.devices[buffer.device];
  const bool has_room = device.backend != Backend::cpu && device.memory_limit == INT64_MAX;
  return has_room && typical_value(buffer.bytes) <= largest / 64 ? 8 : 0;
}

/// A step that took over the operand of a collective would have to wait for it. So the operand is
/// left alone until the result is read, or two more collectives have begun.
void spare_operands_of_collectives(const Plan& plan, std::vector<std::size_t>& last_step) {
  std::deque<const Plan::Step*> under_way;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    std::erase_if(under_way, [&](const Plan::Step* call) {
      return std::ranges::count(step.arguments, call->arguments[1].buffer,
                                &Plan::Argument::buffer) != 0;
    });
    if (as_collective(step.call) && plan.devices[step.device].memory_limit == INT64_MAX)
      under_way.push_back(&step);
    if (under_way.size() > 2) under_way.pop_front();
    for (const Plan::Step* call : under_way) {
      std::size_t& last = last_step[call->arguments[0].buffer];
      last = std::max(last, i);
    }
  }
}

/// Those of `device`, in the order in which they come to life.
std::vector<Tenant> find_tenants(const Plan& plan, int device, bool with_rests) {
  std::vector<std::size_t> last_step(plan.buffers.size());
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (argument.buffer >= 0) last_step[argument.buffer] = i;
    }
  }
  if (with_rests) spare_operands_of_collectives(plan, last_step);
  int64_t largest = 0;
  for (const Plan::Buffer& buffer : plan.buffers) {
    if (buffer.storage == Plan::Storage::arena && buffer.device == device)
      largest = std::max(largest, typical_value(buffer.bytes));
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
      live.emplace(last_step[argument.buffer] + (with_rests ? rest_of(plan, buffer, largest) : 0),
                   tenants.size());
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

using Position = std::pair<int64_t, int>;  // an offset, and the number of a tenant

/// A tenant is ordered against the two that lie next to it when it comes. All else follows.
void add_placements(const std::vector<Tenant>& tenants, std::map<Position, Plan::Placement>& all) {
  const auto order = [&](const Position& lower, const Position& upper) {
    std::vector<int>& above = all[upper].above;
    if (const int buffer = all[lower].buffer; std::ranges::count(above, buffer) == 0)
      above.push_back(buffer);
  };
  std::set<Position> live;
  std::multimap<int, Position> leaving;
  for (int i = 0; i < std::ssize(tenants); ++i) {
    const Position own = {tenants[i].offset, i};
    all[own].buffer = tenants[i].buffer;
    const auto here = live.insert(own).first;
    if (here != live.begin()) order(*std::prev(here), own);
    if (std::next(here) != live.end()) order(own, *std::next(here));
    leaving.emplace(tenants[i].last_rival, own);
    while (const auto gone = leaving.extract(i)) live.erase(gone.mapped());
  }
}

}  // namespace

std::vector<Plan::Placement> plan_memory(const Plan& plan) {
  std::vector<Plan::Placement> placements;
  for (int device = 0; device < std::ssize(plan.devices); ++device) {
    std::vector<Tenant> resting = find_tenants(plan, device, true);
    pack(resting);
    std::map<Position, Plan::Placement> all;
    add_placements(resting, all);
    // A plan is validated by the neighbours that its buffers have while they are in use.
    std::vector<Tenant> used = find_tenants(plan, device, false);
    for (std::size_t i = 0; i < used.size(); ++i) used[i].offset = resting[i].offset;
    add_placements(used, all);
    for (auto& entry : all) placements.push_back(std::move(entry.second));
  }
  return placements;
}

}  // namespace turnout
