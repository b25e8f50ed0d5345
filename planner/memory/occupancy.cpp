#include "planner/memory/occupancy.h"

#include <algorithm>
#include <array>

#include "base/size.h"

namespace turnout {
namespace {

using Stretches = std::map<int64_t, int64_t>;

void add(Stretches& stretches, int64_t start, int64_t end) {
  for (auto after = stretches.upper_bound(end);
       after != stretches.begin() && std::prev(after)->second >= start;) {
    const auto touched = std::prev(after);
    start = std::min(start, touched->first);
    end = std::max(end, touched->second);
    stretches.erase(touched);
  }
  stretches.emplace(start, end);
}

/// The lowest offset from `offset` on at which `bytes` are free.
int64_t next_gap(const Stretches& stretches, int64_t offset, int64_t bytes) {
  auto next = stretches.upper_bound(offset);
  if (next != stretches.begin()) offset = std::max(offset, std::prev(next)->second);
  for (; next != stretches.end() && next->first - offset < bytes; ++next) offset = next->second;
  return offset;
}

}  // namespace

template <typename Visit>
void Occupancy::walk(int first, int last, const Visit& visit) {
  // A node's left half follows it, and its right half follows all of the left.
  std::vector<std::array<int, 3>> pending = {{0, 0, times_ - 1}};
  while (!pending.empty()) {
    const auto [node, low, high] = pending.back();
    pending.pop_back();
    const bool is_covered = first <= low && high <= last;
    visit(nodes_[node], is_covered);
    if (is_covered) continue;
    const int middle = (low + high) / 2;
    if (first <= middle) pending.push_back({node + 1, low, middle});
    if (last > middle) pending.push_back({node + (2 * (middle - low + 1)), middle + 1, high});
  }
}

int64_t Occupancy::take(int first, int last, int64_t bytes) {
  std::vector<const Stretches*> taken;
  walk(first, last, [&](const Node& node, bool is_covered) {
    taken.push_back(is_covered ? &node.sometimes : &node.throughout);
  });
  int64_t offset = 0;
  for (int64_t before = -1; before != offset;) {
    before = offset;
    for (const Stretches* stretches : taken) offset = next_gap(*stretches, offset, bytes);
  }
  const int64_t end = (Size(offset) + bytes).value();
  walk(first, last, [&](Node& node, bool is_covered) {
    add(node.sometimes, offset, end);
    if (is_covered) add(node.throughout, offset, end);
  });
  return offset;
}

}  // namespace turnout
