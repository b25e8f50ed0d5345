#pragma once

#include "kernels/gpu/contraction/tile_product.h"

namespace turnout::kernels {

/// Brings the slabs of one operand of a contraction into shared memory, 16 bytes a thread at a
/// time. Beyond the depth it reads zeros, and beyond the rows or columns anything.
class SlabReader {
 public:
  /// What a thread has read into registers, and where in a stage it belongs.
  struct Fetched {
    Register position;
    std::function<Register()> value;  // it first waits for the loads, so it is called late
    std::optional<Register> valid;    // where it fails, zeros belong there instead
  };

  /// `operand` is 0 for the left one.
  SlabReader(GpuBuilder& builder, const Contraction& c, int operand, const MatrixTile& tile,
             bool swizzled);

  /// Whether that operand is read 16 bytes at a time, and whether those run along the depth.
  static bool is_in_vectors(const Contraction& c, int operand);
  static bool is_along_depth(const Contraction& c, int operand);

  /// Matrix units give a thread one pair of columns from each eight. This orders the lines of a
  /// slab along the depth so that four such pairs are neighbours.
  void join_pairs() { joins_pairs_ = true; }

  const SlabLayout& layout() const { return layout_; }
  /// Whether `start_copies` may stand in for `fetch`.
  bool copies() const {
    return in_vectors_ && stored_ == c_.left_dtype && builder_.copies_in_background();
  }

  /// Sets the tile, by its batch and its first row or column.
  void aim(const Register& batch, const Register& first);
  std::vector<Fetched> fetch(const Register& slab);
  void start_copies(const Register& slab, const SharedArray& array, const Register& start);
  /// Asks the cache for `count` slabs.
  void prefetch(const Register& first_slab, int count);

 private:
  /// A point for each of the thread's vectors, at its first element.
  std::vector<std::pair<Register, Point>> vectors_of(const Register& slab, bool stays_inside);
  Point point_at(const Register& slab, const Register& place, const Register& step,
                 int count) const;
  Pointer pointer_to(const Register& address) const;
  Register read_elements(const Point& point);
  std::function<Register()> rounded(const Register& words);
  std::vector<Fetched> fetch_blocks(const Register& slab);

  GpuBuilder& builder_;
  const Contraction& c_;
  int buffer_;
  DType stored_;
  int threads_, group_size_;
  Size place_, extent_;  // the variable for the row or column, and their number
  Size slabs_, slab_, step_;
  Size address_;
  Shape guards_;
  SlabLayout layout_;
  bool in_vectors_;
  bool joins_pairs_ = false;
  Register batch_, first_;
};

}  // namespace turnout::kernels
