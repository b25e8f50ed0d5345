#pragma once

#include <span>
#include <string>

#include "backends/library_arguments.h"

namespace turnout {

/// What a rank is about to do with the others. They compare this before any data moves.
struct Errand {
  /// `given` has numbers for sizes. `engine` is MPI or NCCL.
  Errand(CollectiveArguments given, std::string_view engine);
  /// One that moves no data.
  explicit Errand(std::string given);

  CollectiveArguments call{.ranks = 0};
  std::string text;  // its parts are set off by semicolons
  uint64_t hash;
};

/// What sets apart the `texts` of the ranks' errands, which are not all equal.
std::string describe_difference(std::span<const std::string> texts);

}  // namespace turnout
