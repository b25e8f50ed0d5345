#include "base/settings.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace turnout {
namespace {

std::filesystem::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

std::filesystem::path user_folder(const char* own, const char* shared, const char* in_home) {
  if (auto folder = from_environment(own); !folder.empty()) return folder;
  if (const auto folder = from_environment(shared); !folder.empty()) return folder / "turnout";
  const auto home = from_environment("HOME");
  return home.empty() ? home : home / in_home / "turnout";
}

std::optional<int64_t> parse_byte_count(std::string_view text) {
  double amount = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), amount);
  std::string unit;
  for (const unsigned char c : std::string_view(rest, text.end())) {
    if (std::isspace(c) == 0) unit += static_cast<char>(std::tolower(c));
  }
  if (const std::size_t power =
          unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
      power != std::string::npos) {
    amount = std::ldexp(amount, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.ends_with("ib") ? 2 : 1);
  }
  if (error != std::errc() || !(unit.empty() || unit == "b") || !(amount >= 0 && amount < 0x1p62))
    return std::nullopt;
  return static_cast<int64_t>(amount);
}

}  // namespace turnout
