// The schedules that CUDA and Vulkan share, so that a software Vulkan driver tests both.
#pragma once

#include "kernels/formula.h"

namespace turnout::kernels {

/// A group without a contraction: elementwise work, data movement and row programs.
Routine gpu_loops(const Request& request);
/// A matmul or convolution tiled through shared memory, with its epilogue.
Routine gpu_contraction(const Request& request);
constexpr int gpu_tile_shapes = 6;

/// A matmul whose right operand has its columns together: column by column for a few rows, and
/// else in tiles.
Routine gpu_columns(const Request& request);

/// Attention, or one of its gradients. The second has the matrix units multiply its tiles.
Routine gpu_attention(const Request& request);
Routine gpu_matrix_attention(const Request& request);

Routine gpu_sort(const Request& request);
Routine gpu_fft(const Request& request);
Routine cufft(const Request& request);

/// A library call, then a generated kernel for any epilogue.
Routine cublaslt_matmul(const Request& request);
Routine cublaslt_matmul_tf32(const Request& request);
Routine cudnn_conv(const Request& request);
Routine cudnn_attention(const Request& request);

/// Appends to `routine` a launch that computes `formula`.
void add_loops(const Request& request, Formula formula, Routine& routine);

/// The same for the launches of `gpu_contraction`.
void add_tiles(const Request& request, Routine& routine);
/// As many as one instruction loads, so that neighbouring threads read neighbouring bytes.
int lanes_for(const Formula& formula);
/// The same for a formula whose axes are merged, and that reduces nothing.
void add_map(const Request& request, const Formula& formula, Routine& routine);

}  // namespace turnout::kernels
