// Loops whose vectors must change direction on the way. Each passes a tile through the stack and
// transposes it in registers, so that memory is read and written in whole vectors.
#pragma once

#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {

/// Elementwise work along the `preferred` axis, some of whose loads or stores lie together along
/// another axis. Any other formula gives nothing.
std::optional<Launch> map_in_tiles(CpuBuilder& builder, const Formula& formula,
                                   const Axis& preferred);

/// A scan along the axis that lies together. Each lane scans one row, in order.
std::optional<Launch> scan_in_tiles(CpuBuilder& builder, const Formula& formula);

}  // namespace turnout::kernels
