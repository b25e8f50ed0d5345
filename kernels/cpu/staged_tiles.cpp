#include "kernels/cpu/staged_tiles.h"

#include <array>

#include "kernels/arithmetic.h"
#include "kernels/cpu/lanes.h"

namespace turnout::kernels {

StagedTiles::StagedTiles(CpuBuilder& builder, const TileInstruction& product, int vectors,
                         int64_t rows, int64_t words)
    : builder_(builder),
      tiles_(builder, product),
      vectors_(vectors),
      pitch_(round_up(words, tile_side).value()),
      left_(builder.allocate_on_stack(DType::f32, round_up(rows, tile_side).value() * pitch_)) {}

Pointer StagedTiles::left_at(const Register& row, const Register& word) const {
  return builder_.offset(left_, row * builder_.index(pitch_) + word);
}

Register StagedTiles::zeros() const { return splat(builder_.real(DType::f32, 0), tile_side); }

void StagedTiles::copy_rows(const Register& rows, int64_t words,
                            const std::function<Pointer(const Register&)>& start) const {
  builder_.for_each(builder_.index(0), rows, 1, [&](const Register& row) {
    for (int word = 0; word < words; word += tile_side) {
      const Register mask =
          lane_numbers(builder_, DType::i32, tile_side) < static_cast<int>(words) - word;
      builder_.store(left_at(row, builder_.index(word)),
                     builder_.load_masked(builder_.offset(start(row), builder_.index(word)), mask));
    }
  });
}

void StagedTiles::copy_columns(const Pointer& lines, int64_t pitch, const Register& count,
                               int64_t rows) const {
  builder_.for_each(builder_.index(0), count, tile_side, [&](const Register& line) {
    builder_.for_each(builder_.index(0), builder_.index(rows), tile_side, [&](const Register& row) {
      Registers square;
      for (int i = 0; i < tile_side; ++i) {
        const Pointer own = builder_.offset(lines, (line + i) * builder_.index(pitch) + row);
        square.push_back(select(line + i < count, builder_.load(own, tile_side), zeros()));
      }
      square = transpose(square);
      for (int i = 0; i < tile_side; ++i) builder_.store(left_at(row + i, line), square[i]);
    });
  });
}

void StagedTiles::multiply(const Register& rows, const Pointer& lines, const Register& count,
                           const Pointer& sums) const {
  const int64_t width = int64_t{vectors_} * tile_side;
  const auto at = [&](const Pointer& base, const Register& line, int64_t vector) {
    const Register word = line * builder_.index(width) + builder_.index(vector * tile_side);
    return TilePlace{builder_.offset(base, word), 4 * width};
  };
  const Register whole = (count + (tile_side - 1)) & builder_.index(-tile_side);
  builder_.for_each(count, whole, 1, [&](const Register& line) {
    for (int v = 0; v < vectors_; ++v) builder_.store(at(lines, line, v).start, zeros());
  });
  builder_.for_each(builder_.index(0), rows, tile_side, [&](const Register& row) {
    for (int v = 0; v < vectors_; ++v) tiles_.clear(v);
    builder_.for_each(builder_.index(0), count, tile_side, [&](const Register& line) {
      std::vector<TilePlace> right;
      for (int v = 0; v < vectors_; ++v) right.push_back(at(lines, line, v));
      tiles_.add(std::array{TilePlace{left_at(row, line), 4 * pitch_}}, right);
    });
    for (int v = 0; v < vectors_; ++v) tiles_.store(v, at(sums, row, v));
  });
}

}  // namespace turnout::kernels
