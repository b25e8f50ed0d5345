// The schedules that CUDA and Vulkan share, so that a software Vulkan driver tests both.
#pragma once

#include "kernels/gpu/contraction/matrix_tiles.h"

namespace turnout::kernels {

/// A group without a contraction: elementwise work, data movement and row programs.
Routine gpu_loops(const Request& request);
/// A group that reduces small windows, as pooling and a direct convolution do.
Routine gpu_windows(const Request& request);
/// A group whose scan `is_long_scan`.
Routine cuda_single_pass_scan(const Request& request);
/// A scatter that adds, in any order.
Routine gpu_atomic_scatter(const Request& request);
/// A matmul or convolution tiled through shared memory, with its epilogue.
Routine gpu_contraction(const Request& request);
/// The same for a half type, on the matrix units.
Routine gpu_matrix_contraction(const Request& request);
/// The same for a convolution that `sums_over_pixels`.
Routine gpu_matrix_pixel_sums(const Request& request);
/// The same for 8-bit integers and floats.
Routine gpu_byte_contraction(const Request& request);

/// A matmul whose right operand has its columns together: column by column for a few rows, and
/// else in tiles. The second has the matrix units multiply those.
Routine gpu_columns(const Request& request);
Routine gpu_matrix_columns(const Request& request);
/// Constant blocks in panels, without the matrix units.
Routine gpu_panels(const Request& request);
/// The same, with a few rows rounded to 8 bits.
Routine gpu_byte_panels(const Request& request);
/// The same, with more rows than a few rounded for the matrix units. The second takes half weights.
Routine gpu_rounded_panels(const Request& request);
Routine gpu_rounded_columns(const Request& request);

/// Attention, or one of its gradients. The second has the matrix units multiply its tiles.
Routine gpu_attention(const Request& request);
Routine gpu_matrix_attention(const Request& request);
/// All three gradients, of which that of the queries is summed in any order.
Routine gpu_attention_gradients(const Request& request);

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

/// The same for the launches of `gpu_contraction` and of `gpu_matrix_contraction`.
void add_tiles(const Request& request, Routine& routine);
void add_matrix_tiles(const Request& request, Routine& routine);
/// The units take the type of the left operand of `c`, to which the right one is rounded.
MatrixTile choose_matrix_tile(const Request& request, const Contraction& c, Routine& routine);
void add_matrix_tiles(const Request& request, const Contraction& c, const MatrixTile& tile,
                      const Size& parts, Routine& routine);
/// The same for such tiles in persistent groups, which need `warpgroup_feature`.
void add_persistent_tiles(const Request& request, const Contraction& c, const MatrixTile& tile,
                          Routine& routine);
/// The same for the launch of `gpu_columns` that takes a few rows.
void add_columns(const Request& request, Routine& routine);
/// The same for the launch that ends a contraction whose depth may be split in `parts`.
void add_sum_of_parts(const Request& request, const Contraction& c, const Size& parts,
                      Routine& routine);
/// The same for a formula whose axes are merged, and that reduces nothing.
void add_map(const Request& request, const Formula& formula, Routine& routine);
/// The same, if the formula is a scan that several threads can share. Returns whether it is.
bool add_shared_scan(const Request& request, const Formula& formula, Routine& routine);
/// The same, if the formula scatters many updates that may meet. Returns whether it does.
bool add_shared_scatter(const Request& request, const Formula& formula, Routine& routine);
/// The same, if the formula reads along another axis than it writes. Returns whether it does.
bool add_transposing_map(const Request& request, const Formula& formula, Routine& routine);

}  // namespace turnout::kernels
