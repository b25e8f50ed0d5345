#pragma once

#include "kernels/cpu/cpu_builder.h"

// The processor's own prefetcher stops at each page, and does not follow short runs far apart.

namespace turnout::kernels {

constexpr int64_t cache_line_bytes = 64;

/// Whether `address` typically ranges over more than a core's cache holds.
bool outgrows_cache(const std::vector<Axis>& axes, const Size& address, DType dtype);

/// Asks for the vectors that `formula` will access further along the lanes.
void prefetch_ahead(CpuBuilder& builder, const Formula& formula, const Point& point);

/// For a walk down columns: asks for the vectors at this place in the next block of rows, or if
/// there is only one block, in the next columns.
void prefetch_beside(CpuBuilder& builder, const Formula& formula, const Point& point);

/// A stretch of an index variable.
struct Span {
  Size variable;
  Register first, count;

  /// Part `which` of so many `parts`.
  Span share(const Register& which, const Register& parts) const;
};

/// Asks for a rectangle of a buffer, which is contiguous along `inner`.
void prefetch_patch(CpuBuilder& builder, int buffer, DType dtype, const Size& address,
                    const Point& point, const Span& outer, const Span& inner);

/// The same, for each large buffer that `formula` accesses by rows.
void prefetch_patches(CpuBuilder& builder, const Formula& formula, const Point& point,
                      const Span& outer, const Span& inner);

}  // namespace turnout::kernels
