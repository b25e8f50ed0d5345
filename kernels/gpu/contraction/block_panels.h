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
  /// The same four as they are stored, a code in each byte.
  std::pair<Register, BlockDecoder::Scaling> codes(int number) const;

 private:
  BlockDecoder decoder() const;

  GpuBuilder* builder_;
  DType dtype_;
  Size first_quad_;
  Variables variables_;
  std::map<std::string, Register> words_;  // by their offset in the block
};

/// How much of its right operand a kernel should ask the cache for while earlier ones still run.
/// More would be evicted before it is used.
double prefetched_share(const Contraction& c);
/// Asks the cache for that share of `steps` of the depth from `first_step` on, in `panels` panels
/// from that of `first_column` on. Each of a group's `threads` must come here.
void prefetch_panels(GpuBuilder& builder, const Contraction& c, const Register& first_column,
                     int panels, const Register& first_step, int64_t steps, int threads);

/// For each of a group's `columns`, adds up what its threads hold for each row from `first_row` on,
/// and applies the epilogue. The threads of a column lie `columns` apart.
void finish_columns(GpuBuilder& builder, const Contraction& c, const Registers& totals,
                    const Register& first_row, const Register& column, int columns, int threads);

/// Appends the launches for at most `few_rows` rows. With `may_round` they are rounded to 8 bits,
/// where the device and the format of the blocks allow that.
void add_few_panel_rows(const Request& request, bool may_round, Routine& routine);
/// Whether `add_byte_rows` can multiply `height` rows at a time.
bool suits_byte_rows(const Request& request, int height);
void add_byte_rows(const Request& request, int height, Routine& routine);

constexpr int most_fragment_rows = 64;
bool suits_weight_fragments(const Request& request);
/// Appends the launches that take at most so many rows to the matrix units, in registers.
void add_weight_fragments(const Request& request, Routine& routine);

}  // namespace turnout::kernels
