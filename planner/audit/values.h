#pragma once

#include "planner/audit/cases.h"

namespace turnout::audit {

enum class Pattern : std::uint8_t {
  random,
  positive,  // nothing cancels, so roundings pile up
  edges,
};

std::string_view name_of(Pattern pattern);

/// Quantized weights with any codes, and scales that keep them near 1. They are the same on every
/// call.
Array random_blocks(DType dtype, const Extents& extents);

/// The inputs of `c.graph()`. They are the same on every call.
std::vector<Array> inputs_for(const Case& c, Pattern pattern);

}  // namespace turnout::audit
