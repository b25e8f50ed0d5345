// With VK_NV_cooperative_matrix2 a matrix belongs to a whole group, and the driver shares it out.
// Each panel of the sums is one such matrix. The operands come from shared memory: loading them
// from their buffers takes 1.6 to 2 times as long on an H200.

#include "kernels/arithmetic.h"
#include "kernels/gpu/contraction/tile_product.h"
#include "kernels/gpu/vulkan/cooperative_matrices.h"

namespace turnout::kernels {
namespace {

constexpr int panel_columns = TileMemory::panel_columns;

std::string group_matrix(int rows, int columns, DType dtype, std::string_view use) {
  return fmt::format("!spirv.coopmatrix<{}x{}x{}, Workgroup, Matrix{}>", rows, columns, dtype, use);
}

class GroupProduct : public TileProduct {
 public:
  GroupProduct(GpuBuilder& builder, TileMemory memory, DType dtype)
      : builder_(builder),
        memory_(std::move(memory)),
        left_type_(group_matrix(memory_.tile.rows, memory_.tile.depth, dtype, "A")),
        right_type_(group_matrix(memory_.tile.depth, panel_columns, dtype, "B")),
        sum_type_(group_matrix(memory_.tile.rows, panel_columns, DType::f32, "Acc")) {}

  Registers begin() override {
    for (int column = 0; column < memory_.tile.columns; column += panel_columns)
      sums_.emplace_back(builder_, sum_type_);
    return {};
  }

  Registers multiply(const Register& stage, Registers /*sums*/) override {
    const auto& [tile, left, right, array] = memory_;
    const Register rows =
        cooperative::load(builder_, array, stage, left.pitch(), left.along_depth, left_type_);
    for (int i = 0; i < std::ssize(sums_); ++i) {
      const Register position = stage + (left.vectors() + right.position(i * panel_columns, 0));
      sums_[i].add(rows, left_type_,
                   cooperative::load(builder_, array, position, right.pitch(), !right.along_depth,
                                     right_type_),
                   right_type_);
    }
    return {};
  }

  void spill(const Registers& /*sums*/, int panel, int start) override {
    cooperative::store(builder_, memory_.array,
                       builder_.address_in(memory_.array, builder_.index(start)),
                       TileMemory::panel_pitch, sums_[panel].value(), sum_type_);
  }

 private:
  GpuBuilder& builder_;
  TileMemory memory_;
  std::string left_type_, right_type_, sum_type_;
  std::vector<cooperative::Sums> sums_;
};

}  // namespace

std::unique_ptr<TileProduct> make_vulkan_group_product(GpuBuilder& builder,
                                                       const TileMemory& memory, DType dtype) {
  return std::make_unique<GroupProduct>(builder, memory, dtype);
}

}  // namespace turnout::kernels
