// A call that keeps coming gets a plan of its own, compiled in the background. The sizes that it
// repeats are numbers there, and on the CPU the weights that it repeats are packed once.
#pragma once

#include "lazy/compiled.h"

namespace turnout::lazy {

/// The plan to run in place of `general`, which is usually that one. `leaves` gave the inputs.
CompiledPointer plan_for_call(const CompiledPointer& general, const Request& request,
                              const Tensors& leaves);

/// Frees the plans that hold weights. Returns whether there were any.
bool drop_packed_weights();

}  // namespace turnout::lazy
