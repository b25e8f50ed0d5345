// Constant blocks that are laid out for a GPU. Each word of a block lies beside the same word of
// the other columns of its panel, so that neighbouring threads take a column each and read
// together.
#pragma once

#include "kernels/blocks.h"
#include "kernels/contraction.h"
#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// Elements of one column of a packed right operand. They are loaded when it is made, and decoded
/// when they are asked for, so that other work can come between.
class ColumnPiece {
 public:
  /// `first` is a multiple of `count`, which divides a block.
  ColumnPiece(GpuBuilder& builder, const Contraction& c, const Register& column,
              const Register& first, int count);

  /// Four neighbours. Without a bias they are left for the caller to scale.
  struct Quad {
    Registers values;
    std::optional<Register> scale;

    Registers scaled() const;
  };
  Quad quad(int number) const;

 private:
  GpuBuilder* builder_;
  DType dtype_;
  Size first_quad_;
  Variables variables_;
  std::map<std::string, Register> words_;  // by their offset in the block
};

/// Asks the cache for `steps` of the depth from `first_step` on, in `panels` panels from that of
/// `first_column` on. Each of a group's `threads` must come here.
void prefetch_panels(GpuBuilder& builder, const Contraction& c, const Register& first_column,
                     int panels, const Register& first_step, int64_t steps, int threads);

/// Appends a launch that multiplies without the matrix units, `height` rows at a time.
void add_panel_rows(const Request& request, int height, Routine& routine);

}  // namespace turnout::kernels
