#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

/// Whether the integer `term` is a position on an axis of `extent` whatever the data holds, since
/// it is clamped or masked. Such an index needs no check, which costs more than the load itself.
bool is_in_range(const Formula& formula, int term, const Size& extent);

}  // namespace turnout::kernels
