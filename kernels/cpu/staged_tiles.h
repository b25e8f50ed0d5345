// A product in AMX's tiles, of a left operand that is first copied and a right one that lies in
// lines of words, as attention has them.
#pragma once

#include "kernels/cpu/matrix_tiles.h"

namespace turnout::kernels {

class StagedTiles {
 public:
  /// A line has `vectors` vectors. The left operand has at most so many rows, and words in each.
  StagedTiles(CpuBuilder& builder, const TileInstruction& product, int vectors, int64_t rows,
              int64_t words);

  /// Takes `words` from where each row starts.
  void copy_rows(const Register& rows, int64_t words,
                 const std::function<Pointer(const Register& row)>& start) const;
  /// Takes as its rows the columns of `count` lines that lie `pitch` words apart.
  void copy_columns(const Pointer& lines, int64_t pitch, const Register& count, int64_t rows) const;

  /// `sums` gets a line for each row. Both it and `lines` need room up to a whole tile.
  void multiply(const Register& rows, const Pointer& lines, const Register& count,
                const Pointer& sums) const;

 private:
  Pointer left_at(const Register& row, const Register& word) const;
  Register zeros() const;

  CpuBuilder& builder_;
  Tiles tiles_;
  int vectors_;
  int64_t pitch_;
  Pointer left_;
};

}  // namespace turnout::kernels
