#pragma once

#include <span>
#include <vector>

#include "backends/device.h"

namespace turnout::vulkan {

/// Commands in an order that needs the fewest barriers. Those of one wave may run side by side.
struct Waves {
  explicit Waves(std::vector<Command> given);

  std::vector<Command> commands;
  std::vector<int> numbers;  // by command, that of its wave
};

/// A command, or for a long kernel some of its groups: a range along the grid's outermost axis.
struct Piece {
  const Command* command;
  uint32_t first, count;
};
using Submission = std::vector<Piece>;

/// Cuts `commands` so that no submission is predicted to take longer than the limit, as far as
/// their groups allow.
std::vector<Submission> split_into_submissions(std::span<const Command> commands,
                                               const Limits& limits);

}  // namespace turnout::vulkan
