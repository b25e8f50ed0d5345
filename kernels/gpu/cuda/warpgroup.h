// Hopper's wgmma, with which 128 threads multiply 64 rows together, straight from shared memory.
#pragma once

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// Operands lie in blocks of 64 lines of 64 halves, with each vector's number xored with its
/// line's.
struct SwizzledBlock {
  static constexpr int side = 64;
  static constexpr int width = 8;  // in vectors
  static constexpr int vectors = side * width;

  static Register position(const Register& line, const Register& vector) {
    return line * width + (vector ^ (line & like(line, width - 1)));
  }
};

/// 32 bytes of the depth of one operand.
struct WarpgroupOperand {
  Registers registers;  // a descriptor, or of a left operand the elements
  bool along_depth = true;

  /// From the blocks at `start`. Further ones continue the rows or columns.
  static WarpgroupOperand in_shared(GpuBuilder& builder, const SharedArray& array,
                                    const Register& start, int step, bool along_depth);
};

struct WarpgroupProduct {
  DType left_type, right_type;
  int columns;
  std::vector<std::pair<WarpgroupOperand, WarpgroupOperand>> steps;

  /// Starts to add the product to `sums`, which lie as MatrixUnits describes for each 16 columns.
  /// No sums stand for zeros.
  Registers start(GpuBuilder& builder, const Registers& sums) const;
};

/// The number of the thread's warpgroup.
Register own_warpgroup(GpuBuilder& builder);

/// Waits until at most `unfinished` products remain, and returns the `sums` for use.
Registers await_products(const Registers& sums, int unfinished = 0);

/// Each thread calls it between its writes to shared memory and the barrier before a product.
void release_to_warpgroups(GpuBuilder& builder);

}  // namespace turnout::kernels
