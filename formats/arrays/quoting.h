#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

namespace turnout {

/// For messages, which must stay on one line whatever a file calls its arrays.
inline std::string in_quotes(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' '; }, '?');
  return fmt::format("'{}'", name);
}

}  // namespace turnout
