#pragma once

#include "kernels/gpu/contraction/slab_reader.h"

namespace turnout::kernels {

/// The loop along the depth, which has further slabs on their way while one is multiplied.
struct SlabPipeline {
  GpuBuilder& builder;
  const TileMemory& memory;
  SlabReader& left;
  SlabReader& right;
  TileProduct& product;

  /// The sums over the slabs from `first` up to `end`.
  Registers multiply(const Register& first, const Register& end) const;
};

}  // namespace turnout::kernels
