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

/// Finds the commands of a sequence that must wait for those before them.
class Hazards {
 public:
  bool must_wait(const Ranges& ranges) {
    constexpr std::size_t most_ranges = 256;  // keeps the search short on a wide graph
    const bool waits =
        running_.empty() || running_.size() > most_ranges || conflict(ranges, running_);
    if (waits) running_.clear();
    running_.insert(running_.end(), ranges.begin(), ranges.end());
    return waits;
  }

 private:
  Ranges running_;
};

}  // namespace turnout
