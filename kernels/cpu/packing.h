#pragma once

#include "kernels/contraction.h"
#include "kernels/cpu/prefetch.h"

// Copies of a matmul's operands, one slab of the depth at a time, in the order that tiles read
// them.

namespace turnout::kernels {

/// The part of the product that a task computes.
struct Block {
  Register batch;
  Span rows, columns;
};

/// Step after step, each of `panel` columns.
void pack_right(CpuBuilder& builder, const Contraction& c, const Block& block, const Span& steps,
                int64_t panel, const Pointer& to);

/// Appends a launch that packs all of it into the scratch buffer: panel after panel, each for all
/// batches. A panel has room for a multiple of `steps`.
void pack_whole_right(const Target& target, const Contraction& c, int64_t panel, int64_t steps,
                      Routine& routine);

/// Whether the elements of a row lie so far apart that they would evict each other from the cache.
bool should_pack_left(const Contraction& c);
/// In groups of a vector's rows, each `pitch` steps long.
void pack_left(CpuBuilder& builder, const Contraction& c, const Block& block, const Span& steps,
               const Size& pitch, const Pointer& to);

/// Appends a launch that packs all of it into the scratch buffer, and returns the address there.
Size pack_whole_left(const Target& target, const Contraction& c, Routine& routine);

/// Appends a launch that copies a convolution's image, with its padding, into the scratch buffer.
/// Returns the group that does the same work on that copy.
Graph pad_image(const Request& request, Routine& routine);

/// Asks for part `which` of what the first or second operand has at `steps`.
void prefetch_operand(CpuBuilder& builder, const Contraction& c, int operand, const Block& block,
                      const Span& steps, const Register& which, const Register& parts);

}  // namespace turnout::kernels
