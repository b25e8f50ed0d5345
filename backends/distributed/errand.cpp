#include "backends/distributed/errand.h"

#include <algorithm>

#include "base/hash.h"

namespace turnout {
namespace {

constexpr std::string_view separator = "; ";

uint64_t hash_of(std::string_view text) {
  return std::stoull(digest({text}).substr(0, 16), nullptr, 16);
}

/// The part of `text` that holds `position`.
std::string_view part_at(std::string_view text, std::size_t position) {
  const std::size_t before = text.substr(0, position).rfind(separator);
  text.remove_prefix(before == std::string_view::npos ? 0 : before + separator.size());
  return text.substr(0, text.find(separator));
}

}  // namespace

Errand::Errand(CollectiveArguments given, std::string_view engine)
    : call(std::move(given)),
      text(fmt::format("{}; {} of {} {} through {}; root {}",
                       Requirement{0, call.label, call.shown}.explain(),
                       CollectiveArguments::kind_names.at(static_cast<std::size_t>(call.kind)),
                       call.count, call.dtype, engine, call.root)),
      hash(hash_of(text)) {}

Errand::Errand(std::string given) : text(std::move(given)), hash(hash_of(text)) {}

std::string describe_difference(std::span<const std::string> texts) {
  const std::string& first = texts[0];
  const auto other = std::ranges::find_if(texts, [&](const auto& text) { return text != first; });
  if (other == texts.end()) return "their messages were damaged";
  const std::size_t position = std::ranges::mismatch(first, *other).in1 - first.begin();
  const auto words = [&](std::string_view text) {
    const std::string_view start = part_at(text, 0);
    const std::string_view part = part_at(text, position);
    return part.data() == start.data() ? std::string(start) : fmt::format("{} ({})", start, part);
  };
  return fmt::format("rank 0 is at {}, but rank {} is at {}", words(first), other - texts.begin(),
                     words(*other));
}

}  // namespace turnout
