// A GPU's driver does not survive a fork: its threads and its mapped memory are gone in the child.
// The child must call none of its functions, not even to free something.
#pragma once

#include "backends/backend.h"

namespace turnout {

void note_driver_started();

/// Whether it is a GPU backend, and any driver was started before this process was forked.
bool is_inherited(Backend backend);

/// Throws if it was.
void refuse_if_inherited(Backend backend);

}  // namespace turnout
