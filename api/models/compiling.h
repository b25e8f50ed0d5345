#pragma once

#include "turnout/model.h"

namespace turnout {

/// The model that `compile` of a function would write, with no file in between.
Model load_function(const NamedFunction& function, const std::vector<Port>& inputs,
                    const LoadOptions& options);

}  // namespace turnout
