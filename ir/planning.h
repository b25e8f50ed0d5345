// What the planner has decided about a node. It is no part of what the node computes, and no pass
// reads it. It is declared here since dumps and stored plans show it in the text form.
#pragma once

#include "ir/graph.h"

namespace turnout {

struct Rejection {
  std::string kernel;
  std::string reason;
};
using Rejections = std::vector<Rejection>;

struct Planning {
  std::string device;  // where it runs; of an input, where it is already
  std::string kernel;  // the name of a contract
  std::optional<Size> nanoseconds;
  /// That of its generated kernels, or before they are generated, the one that was tuned.
  std::optional<std::string> schedule;
  std::optional<int64_t> in_place;  // the operand in whose buffer it works
  /// The other kernels of its device, those of other devices, and users' kernels for a composite
  /// that it is a part of.
  std::optional<Rejections> rejected, elsewhere, passed_over;
  /// In a stored plan, which of its constants this stands for, and the fields of its `Panels`.
  std::optional<Extents> stored;
  std::optional<std::string> origins;  // in a dump, the user's nodes that it computes
  TURNOUT_FIELDS(device, kernel, nanoseconds, schedule, in_place, rejected, elsewhere, passed_over,
                 stored, origins)
};

}  // namespace turnout
