#include "kernels/cpu/matrix_tiles.h"

#include <algorithm>
#include <array>

#include "kernels/arithmetic.h"

namespace turnout::kernels {
namespace {

constexpr auto tile_products = std::to_array<TileInstruction>({
    {DType::bf16, DType::bf16, "tdpbf16ps"},
    {DType::u8, DType::i8, "tdpbusd"},
});

}  // namespace

const TileInstruction* find_tile_product(const Target& target, DType left, DType right) {
  const auto* found = std::ranges::find_if(tile_products, [&](const TileInstruction& row) {
    return row.left == left && row.right == right;
  });
  return found == tile_products.end() || !target.has("amx") ? nullptr : found;
}

void Tiles::with_registers(const std::function<void()>& body) const {
  // The palette, then the bytes in a row of each register, and then their counts of rows.
  constexpr int64_t widths = 0x0001'0001 * int64_t{4} * tile_side;
  constexpr int64_t heights = 0x0101'0101 * int64_t{tile_side};
  Registers words;
  for (const int64_t word : std::to_array<int64_t>(
           {1, 0, 0, 0, widths, widths, widths, widths, 0, 0, 0, 0, heights, heights, 0, 0}))
    words.push_back(builder_.integer(DType::i32, word));
  const Pointer configuration = builder_.allocate_on_stack(DType::i32, std::ssize(words));
  builder_.store(configuration, assemble(words));
  builder_.use("amx");
  call("ldtilecfg", configuration.address.name, "!llvm.ptr");
  body();
  call("tilerelease", "", "");
}

void Tiles::clear(int sum) const { call("tilezero", name_of(sum), "i8"); }
void Tiles::load(int sum, const TilePlace& from) const { move("tileloadd64", sum, from); }
void Tiles::store(int sum, const TilePlace& to) const { move("tilestored64", sum, to); }

void Tiles::add(std::span<const TilePlace> left, std::span<const TilePlace> right) const {
  const int columns = static_cast<int>(right.size());
  for (int j = 0; j < columns; ++j) {
    // The right operand streams past, and this load keeps it from evicting the left one.
    const int column = most_sums + 2 + (j % 2);
    move("tileloaddt164", column, right[j]);
    for (int i = 0; i < std::ssize(left); ++i) {
      const int row = most_sums + i;
      if (j == 0) load(row, left[i]);
      const std::array tiles = {name_of((i * columns) + j), name_of(row), name_of(column)};
      call(product_.instruction, fmt::format("{}", fmt::join(tiles, ", ")), "i8, i8, i8");
    }
  }
}

std::string Tiles::name_of(int tile) const { return builder_.integer(DType::i8, tile).name; }

void Tiles::move(std::string_view instruction, int tile, const TilePlace& memory) const {
  call(instruction,
       fmt::format("{}, {}, {}", name_of(tile), memory.start.address, builder_.index(memory.pitch)),
       "i8, !llvm.ptr, i64");
}

void Tiles::call(std::string_view instruction, std::string_view operands,
                 std::string_view types) const {
  builder_.statement(fmt::format(R"(llvm.call_intrinsic "llvm.x86.{}"({}) : ({}) -> ())",
                                 instruction, operands, types));
}

}  // namespace turnout::kernels
