#pragma once

#include <span>
#include <string>
#include <string_view>

namespace turnout {

/// As in `; did you mean 'fuse'?`, to end a message. Empty unless one of `known` is a near miss.
std::string did_you_mean(std::string_view name, std::span<const std::string> known);

}  // namespace turnout
