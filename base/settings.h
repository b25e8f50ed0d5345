// What the environment and flags say about where Turnout keeps things, and how much.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace turnout {

/// The variable `own`, else `turnout` in the variable `shared` or in `in_home`. Empty if there is
/// no home either.
std::filesystem::path user_folder(const char* own, const char* shared, const char* in_home);

/// As in `512M`. K, M, G and T count in 1024s, with or without a B or iB after them.
std::optional<int64_t> parse_byte_count(std::string_view text);

}  // namespace turnout
