#pragma once

#include "kernels/contraction.h"
#include "kernels/cpu/cpu_builder.h"

// What the tiled schedules of the CPU do with whole vectors.

namespace turnout::kernels {

/// `point` with `lanes` neighbours along `variable`, of which those from `end` on are masked.
/// Without an end, all of them exist.
Point along(const Point& point, const Size& variable, int lanes,
            const std::optional<Register>& end);

/// Of as many vectors as each has lanes.
Registers transpose(Registers vectors);
/// Of vectors with four lanes: lane i of result j is lane j of vector i.
Registers transpose_fours(Registers vectors);

/// Of as many vectors as each has lanes: lane i is the sum of vector i.
Register sum_each(Registers vectors);

/// Applies the epilogue to the rows from `first_row` to `end_row` of one panel. `sums` holds their
/// products, row after row.
void finish_panel(CpuBuilder& builder, const Contraction& c, const Register& batch,
                  const Register& first_row, const Register& end_row, const Register& first_column,
                  int panel, const Pointer& sums);

}  // namespace turnout::kernels
