#pragma once

#include "base/error.h"

namespace turnout {

/// Fails with a message that a graph holds, and `number` in the place of its `{}`.
[[noreturn]] inline void complain(std::string complaint, int64_t number) {
  if (const std::size_t place = complaint.find("{}"); place != std::string::npos)
    complaint.replace(place, 2, std::to_string(number));
  throw Error(ErrorCode::invalid_argument, complaint);
}

}  // namespace turnout
