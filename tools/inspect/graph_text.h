#pragma once

#include <string>

#include "tools/inspect/inspection.h"

namespace turnout::tools {

/// The text form, with the attribute `origins` on each fused node. It runs if it has the weights.
std::string text_of(const Stage& stage, bool with_weights);

/// For Graphviz. Constants are left out, since they would outnumber the work.
std::string dot_of(const Stage& stage);

}  // namespace turnout::tools
