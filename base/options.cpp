#include "base/options.h"

#include <cmath>

#include "base/error.h"

namespace turnout {

double Options::error_bound() const {
  const bool fast = precision == "fast";
  if (!fast && precision != "accurate") {
    fail(ErrorCode::invalid_argument, "'{}' is not a precision; expected accurate or fast",
         precision);
  }
  if (!max_ulps) return fast ? fast_ulps : accurate_ulps;
  if (fast) fail(ErrorCode::invalid_argument, "give a precision or a bound in ulps, not both");
  if (std::isnan(*max_ulps) || *max_ulps < 0)
    fail(ErrorCode::invalid_argument, "a bound in ulps cannot be {}", *max_ulps);
  return *max_ulps;
}

void expect_none_for_compiling(const Options& options, const std::filesystem::path& path) {
  const Options defaults;
  for_each_option([&](const auto& option) {
    if (option.applies_to(stored_plans) || options.*option.field == defaults.*option.field) return;
    const std::string_view flag = option.flag.substr(0, option.flag.find(' '));
    fail(ErrorCode::invalid_argument, "{}: the option {}{} applies when a plan is compiled",
         path.string(), option.keyword, flag.empty() ? "" : fmt::format(" ({})", flag));
  });
}

}  // namespace turnout
