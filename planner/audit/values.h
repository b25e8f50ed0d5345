#pragma once

#include "planner/audit/cases.h"

namespace turnout::audit {

enum class Pattern : std::uint8_t {
  random,
  positive,  // nothing cancels, so roundings pile up
  edges,
};

std::string_view name_of(Pattern pattern);

/// The inputs of `c.graph()`. They are the same on every call.
std::vector<Array> inputs_for(const Case& c, Pattern pattern);

}  // namespace turnout::audit
