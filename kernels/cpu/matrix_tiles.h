// Intel's AMX: eight registers, each of 16 rows of 16 words, and products of whole registers.
#pragma once

#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {

constexpr int tile_side = 16;

/// A left tile has rows of the left operand. A right one has a row for each word of the depth.
struct TileInstruction {
  DType left, right;
  std::string_view instruction;

  /// Of the depth, in one tile.
  int steps() const { return tile_side * 4 / byte_width(left); }
};

/// Null where `target` has none for these types.
const TileInstruction* find_tile_product(const Target& target, DType left, DType right);

/// `pitch` is in bytes.
struct TilePlace {
  Pointer start;
  int64_t pitch;
};

/// Writes the instructions. They name their registers, so that one configuration serves a task.
class Tiles {
 public:
  /// A grid of sums has at most this many tiles, and if it has two rows, at most two columns.
  static constexpr int most_sums = 4;

  Tiles(CpuBuilder& builder, const TileInstruction& product)
      : builder_(builder), product_(product) {}

  /// The registers are set up for `body`, and released after it, which spares the system saving
  /// them.
  void with_registers(const std::function<void()>& body) const;

  void clear(int sum) const;
  void load(int sum, const TilePlace& from) const;
  void store(int sum, const TilePlace& to) const;
  /// Adds `left[i]` times `right[j]` to the sum with the number `i * right.size() + j`.
  void add(std::span<const TilePlace> left, std::span<const TilePlace> right) const;

 private:
  std::string name_of(int tile) const;
  void move(std::string_view instruction, int tile, const TilePlace& memory) const;
  void call(std::string_view instruction, std::string_view operands, std::string_view types) const;

  CpuBuilder& builder_;
  const TileInstruction& product_;
};

}  // namespace turnout::kernels
