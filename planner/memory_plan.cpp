#include "planner/memory_plan.h"

#include <algorithm>
#include <numeric>

namespace turnout {
namespace {

struct Tenant {
  int buffer;
  int64_t bytes;
  std::size_t last_step;
  std::vector<int> rivals;  // the tenants that are live at the same time
  int64_t offset = -1;
};

/// In the order in which they come to life.
std::vector<Tenant> find_tenants(const Plan& plan) {
  std::vector<std::size_t> last_step(plan.buffers.size());
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (argument.buffer >= 0) last_step[argument.buffer] = i;
    }
  }
  std::vector<Tenant> tenants;
  std::vector<bool> seen(plan.buffers.size());
  std::vector<int> live;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    std::erase_if(live, [&](int tenant) { return tenants[tenant].last_step < i; });
    for (const Plan::Argument& argument : plan.steps[i].arguments) {
      if (argument.buffer < 0 || seen[argument.buffer]) continue;
      seen[argument.buffer] = true;
      const Plan::Buffer& buffer = plan.buffers[argument.buffer];
      if (buffer.storage != Plan::Storage::arena) continue;
      const int newcomer = static_cast<int>(tenants.size());
      tenants.push_back({argument.buffer, std::max<int64_t>(typical_value(buffer.bytes), 1),
                         last_step[argument.buffer]});
      for (const int other : live) {
        if (plan.buffers[tenants[other].buffer].device != buffer.device) continue;
        tenants[other].rivals.push_back(newcomer);
        tenants[newcomer].rivals.push_back(other);
      }
      live.push_back(newcomer);
    }
    // The next pass needs whatever was there before the first.
    const Plan::Step& step = plan.steps[i];
    if (step.kind != Plan::Kind::repeat && step.kind != Plan::Kind::loop) continue;
    for (const int tenant : live)
      tenants[tenant].last_step = std::max(tenants[tenant].last_step, i + step.span);
  }
  return tenants;
}

}  // namespace

std::vector<Plan::Placement> plan_memory(const Plan& plan) {
  std::vector<Tenant> tenants = find_tenants(plan);
  const auto by_offset = [&](int i) { return std::pair(tenants[i].offset, i); };
  std::vector<int> order(tenants.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-tenants[i].bytes, i); });
  for (const int i : order) {
    std::ranges::sort(tenants[i].rivals, {}, by_offset);
    int64_t offset = 0;
    for (const int rival : tenants[i].rivals) {
      const Tenant& other = tenants[rival];
      if (other.offset >= offset + tenants[i].bytes) break;
      if (other.offset >= 0) offset = std::max(offset, other.offset + other.bytes);
    }
    tenants[i].offset = offset;
  }

  std::ranges::sort(order, {}, by_offset);
  std::vector<Plan::Placement> placements;
  for (const int i : order) {
    placements.push_back({tenants[i].buffer});
    for (const int rival : tenants[i].rivals) {
      if (by_offset(rival) < by_offset(i)) placements.back().above.push_back(tenants[rival].buffer);
    }
  }
  return placements;
}

}  // namespace turnout
