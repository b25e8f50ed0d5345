#include "backends/vulkan/submissions.h"

#include <algorithm>

#include "backends/abi.h"

namespace turnout::vulkan {

std::vector<Submission> split_into_submissions(std::span<const Command> commands,
                                               const Limits& limits) {
  const int64_t most = limits.max_submission_nanoseconds;
  std::vector<Submission> submissions(1);
  int64_t filled = 0;
  for (const Command& command : commands) {
    const abi::Grid grid = abi::fold_grid(command.tasks, limits.max_groups);
    const int64_t length = grid.height > 1 ? grid.height : grid.width;
    const int64_t pieces = std::clamp<int64_t>((command.nanoseconds + most - 1) / most, 1, length);
    for (int64_t i = 0; i < pieces; ++i) {
      if (filled > 0 && filled + (command.nanoseconds / pieces) > most) {
        submissions.emplace_back();
        filled = 0;
      }
      filled += command.nanoseconds / pieces;
      const int64_t first = length * i / pieces;
      submissions.back().push_back({&command, static_cast<uint32_t>(first),
                                    static_cast<uint32_t>((length * (i + 1) / pieces) - first)});
    }
  }
  return submissions;
}

}  // namespace turnout::vulkan
