// Compiling a kernel takes thousands of times as long as launching it. Formulas that differ only in
// their sizes can share one, which takes those as arguments.
#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

using LoopSchedule = std::function<void(const Formula&, Routine&)>;

/// The launches that `schedule` adds for each formula of the request's body. Their sizes are
/// passed if the request asks for that, and for the parts of a wide concat.
Routine schedule_formulas(const Request& request, const LoopSchedule& schedule);

}  // namespace turnout::kernels
