// How an operator asks about a size that may be open. A plain `if` is always right, but `compile`
// refuses it unless the bounds settle it. These three never cause a refusal.
#pragma once

#include <array>

#include "base/error.h"
#include "turnout/integer.h"

namespace turnout {

/// Whether it holds for all sizes within the bounds. For a shortcut.
inline bool is_certain(const Truth& truth) { return truth.zero() == 0; }

/// Whether it holds at the usual sizes. For a choice between ways that are both right.
bool is_likely(const Truth& truth);

/// The number, if it is one or if a guard can make it one.
std::optional<int64_t> as_number(const Integer& integer);

/// The text of `value` with `{}` for each size, which is added to `shown`.
template <typename T>
std::string with_holes(const T& value, Shape& shown) {
  if constexpr (std::derived_from<T, Size>) {
    shown.push_back(value);
    return "{}";
  } else if constexpr (std::same_as<T, Integers>) {
    shown.insert(shown.end(), value.begin(), value.end());
    return fmt::format("[{}]", fmt::join(std::vector<std::string_view>(value.size(), "{}"), ", "));
  } else {
    return fmt::format("{}", value);
  }
}

void require_open(Requirement requirement, ErrorCode code);

/// Fails now, or else in each run whose sizes break it. The message then shows their values.
template <typename... Args>
void require(const Truth& truth, ErrorCode code, fmt::format_string<Args...> format,
             Args&&... args) {
  if (is_certain(truth)) return;
  Requirement requirement{truth.zero()};
  // Braces keep the arguments in order, and so the sizes in that of their holes.
  const std::array<std::string, sizeof...(Args)> texts{with_holes(args, requirement.shown)...};
  requirement.message = std::apply(
      [&](const auto&... each) { return fmt::vformat(format, fmt::make_format_args(each...)); },
      texts);
  require_open(std::move(requirement), code);
}
template <typename... Args>
void require(const Truth& truth, fmt::format_string<Args...> format, Args&&... args) {
  require(truth, ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

}  // namespace turnout
