#include "tools/cli/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tools/inspect/escape.h"

namespace turnout::tools {

void print_rows(std::string_view sides, const std::vector<Row>& rows) {
  constexpr std::size_t widest = 60;  // one long cell does not push all other rows aside
  std::vector<std::size_t> widths(sides.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (row[i].size() <= widest) widths[i] = std::max(widths[i], printable(row[i]).size());
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += sides[i] == 'r' ? fmt::format("  {:>{}}", printable(row[i]), widths[i])
                              : fmt::format("  {:<{}}", printable(row[i]), widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string size_text(int64_t bytes) {
  constexpr auto units = std::to_array<std::string_view>({"KiB", "MiB", "GiB", "TiB"});
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, units[unit]);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace turnout::tools
