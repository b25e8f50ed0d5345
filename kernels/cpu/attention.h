#pragma once

#include "kernels/attention.h"

namespace turnout::kernels {

/// Adds the launches for the output of at most `most_rows` rows, as in a decoding step.
void attend_by_parts(const Request& request, const AttentionForm& form, int64_t most_rows,
                     Routine& routine);

}  // namespace turnout::kernels
