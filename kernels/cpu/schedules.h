#pragma once

#include "kernels/formula.h"
#include "kernels/routine.h"

namespace turnout::kernels {

/// A group without a contraction: elementwise work, data movement and row programs.
Routine cpu_loops(const Request& request);
/// A register-tiled matmul or convolution with its epilogue. A right operand that is not in
/// panels is packed a slab at a time.
Routine cpu_contraction(const Request& request);
/// The same, with an instruction that takes several steps of the depth.
Routine cpu_dot_contraction(const Request& request);
/// The same in the tile registers of AMX.
Routine cpu_tile_contraction(const Request& request);
/// A convolution of one or two axes, whose groups are narrower than a vector.
Routine cpu_narrow_groups(const Request& request);

/// A matmul straight from quantized blocks. The second rounds the left operand to 8 bits, run by
/// run, and multiplies integers.
Routine cpu_blocks(const Request& request);
Routine cpu_blocks_i8(const Request& request);

/// Attention, or one of its gradients.
Routine cpu_attention(const Request& request);

Routine cpu_sort(const Request& request);
Routine cpu_fft(const Request& request);

constexpr int most_vectors = 8;
/// Whether `add_matrix_vector` typically reads the right operand of this matmul only once.
bool has_few_vectors(const Request& request);
/// Appends a matmul of floats with one column, or a few rows.
void add_matrix_vector(const Request& request, Routine& routine);

/// The launch for an elementwise formula with a short last axis, if it is one.
std::optional<Launch> interleaving_loops(const Target& target, const Formula& formula);

/// Appends to `routine` a launch that computes `formula`.
void add_cpu_loops(const Request& request, Formula formula, Routine& routine);

}  // namespace turnout::kernels
