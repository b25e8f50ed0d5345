#pragma once

#include "base/error.h"

namespace turnout {

constexpr std::string_view mark_opening = " <#";

/// The end of a node's name by which a lazy array finds the line that recorded it, if there is one.
inline std::string_view mark_in(std::string_view text) {
  const std::size_t start = text.find(mark_opening);
  const std::size_t end = text.find('>', start);
  return end == std::string_view::npos ? "" : text.substr(start, end + 1 - start);
}

/// Fails with a message that a graph holds, and `number` in the place of its `{}`.
[[noreturn]] inline void complain(std::string complaint, int64_t number) {
  if (const std::size_t place = complaint.find("{}"); place != std::string::npos)
    complaint.replace(place, 2, std::to_string(number));
  throw Error(ErrorCode::invalid_argument, complaint);
}

}  // namespace turnout
