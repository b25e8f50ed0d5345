#include "tools/inspect/escape.h"

#include <fmt/format.h>

#include <array>
#include <bit>

namespace turnout::tools {
namespace {

/// The bytes of the printable character that `text` starts with, or 0.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (byte >> 6U != 2) return 0;
    code = code << 6U | (byte & 0x3fU);
  }
  constexpr std::array least = {0xa0U, 0x800U, 0x10000U};  // below are controls and overlong forms
  const bool is_reserved = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
  return code >= least.at(length - 2) && code <= 0x10ffff && !is_reserved ? length : 0;
}

std::string escape(std::string_view text, std::string_view allowed) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else if (allowed.find(text[0]) != std::string_view::npos) {
      result += text[0];
    } else {
      result += fmt::format("\\{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

}  // namespace

std::string printable(std::string_view name) { return escape(name, ""); }

std::string printable_lines(std::string_view text) { return escape(text, "\n\t"); }

}  // namespace turnout::tools
