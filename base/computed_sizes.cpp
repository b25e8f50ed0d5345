#include "base/computed_sizes.h"

#include <fmt/ranges.h>

namespace turnout {
namespace {

constexpr std::string_view mark = "]@";
constexpr std::string_view digits = "0123456789";

/// The last quotation mark before `position` that is not escaped.
std::size_t opening_quote(std::string_view text, std::size_t position) {
  do {
    position = text.substr(0, position).rfind('"');
  } while (position != std::string_view::npos && text.substr(0, position).ends_with('\\'));
  return position;
}

}  // namespace

bool is_computed(std::string_view symbol) {
  const std::size_t number = symbol.find_last_not_of(digits) + 1;
  return number < symbol.size() && symbol.substr(0, number).ends_with(mark);
}

bool is_computed(const Size& size) {
  bool found = false;
  size.for_each_symbol(
      [&](const Symbol& symbol) { found |= is_computed(std::string_view(symbol.name)); });
  return found;
}

std::string shown(const TensorType& type) {
  std::vector<std::string> sizes;
  for (const Size& size : type.shape) sizes.push_back(is_computed(size) ? "?" : size.text());
  return fmt::format("{}[{}]", type.dtype, fmt::join(sizes, ", "));
}

std::string without_computed_names(std::string text) {
  for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos; ++at) {
    const std::size_t close = text.find_first_not_of(digits, at + mark.size());
    const std::size_t open = opening_quote(text, at);
    if (close == std::string::npos || text[close] != '"' || open == std::string::npos) continue;
    text.replace(open, close + 1 - open, "?");
    at = open;
  }
  return text;
}

}  // namespace turnout
