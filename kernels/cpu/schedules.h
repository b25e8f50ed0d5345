#pragma once

#include "kernels/routine.h"

namespace turnout::kernels {

/// A group without a contraction: elementwise work, data movement and row programs.
Routine cpu_loops(const Request& request);
/// A register-tiled matmul or convolution over a right operand in panels, with its epilogue.
Routine cpu_contraction(const Request& request);
constexpr int cpu_tile_shapes = 5;

}  // namespace turnout::kernels
