// Hopper's wgmma reads both operands from shared memory, and runs on while its 128 threads fetch
// more. Other devices multiply in each warp, from registers. The sums lie alike in both.
#include "kernels/gpu/contraction/tile_product.h"

#include "kernels/gpu/cuda/warpgroup.h"

namespace turnout::kernels {
namespace {

constexpr int side = MatrixUnits::side;
constexpr int square_width = side / 4;  // in vectors of sums

/// Writes the eight `sums` that each thread of a warp has of a square. `corner` is a position.
void spill_square(GpuBuilder& builder, const TileMemory& memory, std::span<const Register> sums,
                  const Register& corner) {
  const SharedArray pairs{memory.array.name, {DType::f32, 2}, 2 * memory.array.count};
  constexpr int pitch = 2 * TileMemory::panel_pitch;
  const Register thread = builder.thread();
  const Register own = ((thread >> 2) & like(thread, 7)) * pitch + (thread & like(thread, 3));
  for (int pair = 0; pair < 4; ++pair) {
    const int within = (8 * pitch * (pair % 2)) + (4 * (pair / 2));
    builder.store_shared(pairs, own + corner * 2 + within,
                         assemble({sums[2 * pair], sums[(2 * pair) + 1]}));
  }
}

class WarpgroupTile : public TileProduct {
 public:
  WarpgroupTile(GpuBuilder& builder, TileMemory memory, DType dtype)
      : builder_(builder), memory_(std::move(memory)), dtype_(dtype) {}

  Registers begin() override {
    warpgroup_ = own_warpgroup(builder_);
    Registers zeros(memory_.tile.columns / 2, builder_.real(DType::f32, 0));
    return zeros;
  }

  void release_stage() override { release_to_warpgroups(builder_); }

  Registers multiply(const Register& stage, Registers sums) override {
    const auto& [tile, left, right, array] = memory_;
    WarpgroupProduct product{dtype_, dtype_, tile.columns};
    for (int step = 0; step < tile.depth; step += side) {
      const auto operand = [&](const SlabLayout& layout, const Register& start) {
        return WarpgroupOperand::in_shared(builder_, array, start, step, layout.along_depth);
      };
      product.steps.emplace_back(operand(left, stage + warpgroup_ * SwizzledBlock::vectors),
                                 operand(right, stage + left.vectors()));
    }
    return await_products(product.start(builder_, sums), 1);
  }

  bool lags() const override { return true; }

  Registers end(Registers sums) override { return await_products(sums); }

  void spill(const Registers& sums, int panel, int start) override {
    constexpr int squares = TileMemory::panel_columns / side;
    const Register rows = (builder_.thread() >> 5) * (side * TileMemory::panel_pitch);
    for (int square = 0; square < squares; ++square) {
      spill_square(builder_, memory_, std::span(sums).subspan(8 * ((panel * squares) + square), 8),
                   rows + (start + (square * square_width)));
    }
  }

 private:
  GpuBuilder& builder_;
  TileMemory memory_;
  DType dtype_;
  Register warpgroup_;
};

/// Two warps stand side by side, and take turns at the squares along the columns.
class WarpTile : public TileProduct {
 public:
  WarpTile(GpuBuilder& builder, TileMemory memory, DType dtype)
      : builder_(builder),
        memory_(std::move(memory)),
        units_(make_cuda_matrix_units(builder, dtype)),
        down_(memory_.tile.rows / side / (memory_.tile.threads / MatrixUnits::threads / 2)),
        across_(memory_.tile.columns / side / 2) {}

  Registers begin() override {
    Registers zeros(8 * down_ * across_, builder_.real(DType::f32, 0));
    return zeros;
  }

  Registers multiply(const Register& stage, Registers sums) override {
    using Use = MatrixUnits::Use;
    const auto& [tile, left, right, array] = memory_;
    for (int step = 0; step < tile.depth; step += side) {
      std::vector<MatrixUnits::Matrix> rows;
      for (int i = 0; i < down_; ++i) {
        rows.push_back(units_->load(
            array, stage + left.position(first_row(), 0) + left.position(i * side, step),
            left.pitch(), left.along_depth ? Use::left : Use::left_transposed));
      }
      const Register columns = stage + (right.position(first_column(), 0) + left.vectors());
      for (int j = 0; j < across_; ++j) {
        const MatrixUnits::Matrix square =
            units_->load(array, columns + right.position(2 * j * side, step), right.pitch(),
                         right.along_depth ? Use::right_transposed : Use::right);
        for (int i = 0; i < down_; ++i) {
          const auto own = sums.begin() + (8 * ((i * across_) + j));
          std::ranges::copy(units_->multiply({&rows[i], 1}, {&square, 1}, {own, own + 8}), own);
        }
      }
    }
    return sums;
  }

  void spill(const Registers& sums, int panel, int start) override {
    constexpr int squares = TileMemory::panel_columns / side / 2;
    const Register corner = first_row() * TileMemory::panel_pitch + (first_column() >> 2);
    for (int i = 0; i < down_; ++i) {
      for (int j = 0; j < squares; ++j) {
        spill_square(
            builder_, memory_,
            std::span(sums).subspan(8 * ((i * across_) + (panel * squares) + j), 8),
            corner + (start + (i * side * TileMemory::panel_pitch) + (2 * j * square_width)));
      }
    }
  }

 private:
  Register first_row() const { return (builder_.thread() >> 6) * (down_ * side); }
  Register first_column() const { return ((builder_.thread() >> 5) & builder_.index(1)) * side; }

  GpuBuilder& builder_;
  TileMemory memory_;
  std::unique_ptr<MatrixUnits> units_;
  int down_, across_;  // a warp's squares
};

}  // namespace

std::unique_ptr<TileProduct> make_cuda_tile_product(GpuBuilder& builder, const TileMemory& memory,
                                                    DType dtype) {
  if (memory.left.swizzled) return std::make_unique<WarpgroupTile>(builder, memory, dtype);
  return std::make_unique<WarpTile>(builder, memory, dtype);
}

}  // namespace turnout::kernels
