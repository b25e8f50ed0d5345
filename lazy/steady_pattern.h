// Under `deterministic`, the plan for a call must not depend on the calls before it, since kernels
// for other typical sizes may sum in another order. So nothing is learned from sizes that change.
#pragma once

#include "lazy/inputs.h"

namespace turnout::lazy {

/// The typical value of the symbol at `position` of the sizes. Sizes within a factor of 8 share
/// one.
int64_t steady_typical(const Inputs& inputs, std::size_t position);

/// Calls that share a plan agree in this: their fixed sizes, and the kinds of their symbols.
Extents steady_class(const Inputs& inputs);

/// Makes symbols of the sizes that the user promised to vary, and of the integer arguments that
/// reach no shape, such as the start of a slice. `build` gives the graph for a pattern.
Pattern steady_pattern(const Inputs& inputs, const std::function<Graph(const Pattern&)>& build);

}  // namespace turnout::lazy
