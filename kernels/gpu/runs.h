#pragma once

#include "kernels/evaluator.h"
#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// Neighbouring elements that one thread reads, in as few accesses as their layout allows.
struct Run {
  const Element& element;
  /// The run goes along this variable, and starts at a multiple of `count`.
  Size variable;
  /// Elements from here on are zero.
  Size extent;
  /// A power of two from 4 to 32.
  int count;
  /// False if no run reaches beyond the extent.
  bool may_overrun = true;

  /// Scalars in the compute type.
  Registers load(GpuBuilder& builder, const Point& first) const;
  /// Does nothing unless the elements come straight from a buffer.
  void prefetch(GpuBuilder& builder, const Point& first) const;

  /// Whether it lies whole in a buffer of this type, and where.
  bool is_stored_as(DType dtype) const;
  Pointer address(GpuBuilder& builder, const Point& first) const;

  /// Eight elements of a half type, as four u32.
  Register load_halves(GpuBuilder& builder, const Point& first, DType dtype) const;
};

}  // namespace turnout::kernels
