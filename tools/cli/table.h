// Text for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace turnout::tools {

using Row = std::vector<std::string>;

/// Indented and aligned. Each letter of `sides` puts its column to the left (`l`) or right (`r`).
/// The cells may hold any bytes.
void print_rows(std::string_view sides, const std::vector<Row>& rows);

std::string size_text(int64_t bytes);
/// As in `1 step` and `12 steps`.
std::string counted(std::size_t count, std::string_view noun);

}  // namespace turnout::tools
