// What the matrix units of each backend do for a tiled contraction.
#pragma once

#include "kernels/gpu/contraction/matrix_tiles.h"
#include "kernels/gpu/matrix_units.h"

namespace turnout::kernels {

/// How one operand's slab lies in shared memory: in lines of 16-byte vectors, which run as the
/// operand does in its buffer.
struct SlabLayout {
  static constexpr int lanes = 8;  // the halves in a vector

  int extent;  // rows or columns
  int depth;
  bool along_depth;
  /// Lines are padded against conflicts in the banks. Swizzled ones instead have 8 vectors, whose
  /// numbers are xored with the line's; more than 64 rows or columns then take further lines.
  bool swizzled;

  int width() const { return swizzled ? 8 : (along_depth ? depth : extent) / lanes; }
  int lines() const { return extent * depth / lanes / width(); }
  int pitch() const { return swizzled ? width() : width() + 1; }
  int vectors() const { return lines() * pitch(); }
  /// The vector with row or column `place` at `step` of the depth, in padded lines.
  template <typename Place>
  Place position(const Place& place, int step) const {
    const int vector = step / lanes;
    if (along_depth) return (place * pitch()) + vector;
    return (place >> 3) + (step * pitch());
  }
};

/// A group's shared memory. It holds stages of a left and a right slab, and at the end the f32
/// sums, in panels of 64 columns.
struct TileMemory {
  static constexpr int panel_columns = 64;
  static constexpr int panel_pitch = 18;

  MatrixTile tile;
  SlabLayout left, right;
  SharedArray array;

  int stage_vectors() const { return left.vectors() + right.vectors(); }
  int panel_vectors() const { return tile.rows * panel_pitch; }
};

class TileProduct {
 public:
  TileProduct() = default;
  TileProduct(const TileProduct&) = delete;
  TileProduct& operator=(const TileProduct&) = delete;
  virtual ~TileProduct() = default;

  /// Sets the sums to zero, and returns what a loop must carry for them.
  virtual Registers begin() = 0;
  /// Each thread calls it before the barrier that hands a stage to the units.
  virtual void release_stage() {}
  /// Adds the product of the slabs in the stage that starts at position `stage`.
  virtual Registers multiply(const Register& stage, Registers sums) = 0;
  /// Whether the units may still read that stage until the next `multiply` or `end` returns.
  virtual bool lags() const { return false; }
  virtual Registers end(Registers sums) { return sums; }
  /// Writes panel number `panel` of the sums, from the position `start` on.
  virtual void spill(const Registers& sums, int panel, int start) = 0;
};

std::unique_ptr<TileProduct> make_cuda_tile_product(GpuBuilder& builder, const TileMemory& memory,
                                                    DType dtype);
std::unique_ptr<TileProduct> make_vulkan_group_product(GpuBuilder& builder,
                                                       const TileMemory& memory, DType dtype);
/// `subgroup` is the number of the thread's own.
std::unique_ptr<TileProduct> make_vulkan_tile_product(GpuBuilder& builder, const TileMemory& memory,
                                                      DType dtype, const MatrixShape& shape,
                                                      const Register& subgroup);

}  // namespace turnout::kernels
