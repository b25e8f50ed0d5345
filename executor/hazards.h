#pragma once

#include <algorithm>
#include <vector>

#include "backends/device.h"

namespace turnout {

/// The bytes that a command touches.
struct Range {
  const Memory* memory;
  int64_t start, end;
  bool written;
};
using Ranges = std::vector<Range>;

/// Whether the order of the two matters. Addresses cover the reuse of arena space as well as the
/// flow of data.
inline bool conflict(const Ranges& first, const Ranges& second) {
  return std::ranges::any_of(first, [&](const Range& a) {
    return std::ranges::any_of(second, [&](const Range& b) {
      return a.memory == b.memory && (a.written || b.written) && a.start < b.end && b.start < a.end;
    });
  });
}

/// Finds the fewest earlier commands that each one must follow.
class Dependencies {
 public:
  /// Nothing where it must follow all. That happens now and then, to keep the search short.
  std::optional<std::vector<int>> add(Ranges ranges, bool follows_all) {
    if (follows_all || recent_.empty() || recent_.size() == 64) {
      first_ += static_cast<int>(recent_.size());
      recent_ = {{std::move(ranges), 1}};
      return std::nullopt;
    }
    std::vector<int> follows;
    uint64_t ancestors = 0;
    for (int i = static_cast<int>(recent_.size()); i-- > 0;) {
      if ((ancestors >> i & 1) != 0 || (i > 0 && !conflict(ranges, recent_[i].first))) continue;
      follows.push_back(first_ + i);
      ancestors |= recent_[i].second;
    }
    recent_.emplace_back(std::move(ranges), ancestors | uint64_t{1} << recent_.size());
    return follows;
  }

 private:
  int first_ = 0;
  std::vector<std::pair<Ranges, uint64_t>> recent_;  // each with a bit for itself and its ancestors
};

}  // namespace turnout
