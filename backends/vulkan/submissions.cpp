#include "backends/vulkan/submissions.h"

#include <algorithm>
#include <numeric>

#include "backends/abi.h"

namespace turnout::vulkan {

Waves::Waves(std::vector<Command> given) {
  int count = 0;
  for (const Command& command : given) {
    int own = command.follows ? 0 : count;
    for (const int earlier : command.follows.value_or(std::vector<int>()))
      own = std::max(own, numbers[earlier] + 1);
    numbers.push_back(own);
    count = std::max(count, own + 1);
  }
  std::vector<std::size_t> order(given.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(numbers[i], i); });
  for (const std::size_t i : order) commands.push_back(std::move(given[i]));
  std::ranges::sort(numbers);
}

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
