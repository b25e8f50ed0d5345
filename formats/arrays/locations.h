#pragma once

#include <algorithm>
#include <filesystem>
#include <string_view>

namespace turnout {

/// Whether a path that one file gives for another, as it is written, stays in or below its folder.
inline bool stays_below(std::string_view location) {
  const std::filesystem::path path(location);
  return path.is_relative() && location.find('\0') == std::string_view::npos &&
         std::ranges::none_of(path, [](const auto& part) { return part == ".."; });
}

}  // namespace turnout
