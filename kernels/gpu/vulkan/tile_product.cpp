// Two subgroups stand side by side, and take turns at the matrices along the columns.

#include "kernels/gpu/contraction/tile_product.h"

#include "kernels/gpu/vulkan/cooperative_matrices.h"

namespace turnout::kernels {
namespace {

class SubgroupProduct : public TileProduct {
 public:
  SubgroupProduct(GpuBuilder& builder, TileMemory memory, DType dtype, const MatrixShape& shape,
                  const Register& subgroup)
      : builder_(builder),
        memory_(std::move(memory)),
        shape_(shape),
        left_type_(cooperative::matrix_type(shape.rows, shape.depth, dtype, "A")),
        right_type_(cooperative::matrix_type(shape.depth, shape.columns, dtype, "B")),
        sum_type_(cooperative::matrix_type(shape.rows, shape.columns, DType::f32, "Acc")),
        down_(memory_.tile.rows / shape.rows / (memory_.tile.threads / shape.threads / abreast)),
        across_(memory_.tile.columns / shape.columns / abreast),
        first_row_(divide_natural(subgroup, like(subgroup, abreast)) * (down_ * shape.rows)),
        first_column_((subgroup & like(subgroup, abreast - 1)) * shape.columns) {}

  Registers begin() override {
    for (int i = 0; i < down_ * across_; ++i) sums_.emplace_back(builder_, sum_type_);
    return {};
  }

  Registers multiply(const Register& stage, Registers /*sums*/) override {
    const auto& [tile, left, right, array] = memory_;
    const Register rows_start = stage + left.position(first_row_, 0);
    const Register columns_start = stage + (right.position(first_column_, 0) + left.vectors());
    for (int step = 0; step < tile.depth; step += shape_.depth) {
      Registers rows;
      for (int i = 0; i < down_; ++i) {
        rows.push_back(load(rows_start + left.position(i * shape_.rows, step), left.pitch(),
                            left.along_depth, left_type_));
      }
      for (int j = 0; j < across_; ++j) {
        const Register columns =
            load(columns_start + right.position(abreast * j * shape_.columns, step), right.pitch(),
                 !right.along_depth, right_type_);
        for (int i = 0; i < down_; ++i)
          sums_[(i * across_) + j].add(rows[i], left_type_, columns, right_type_);
      }
    }
    return {};
  }

  void spill(const Registers& /*sums*/, int panel, int start) override {
    constexpr int pitch = TileMemory::panel_pitch;
    const int count = TileMemory::panel_columns / shape_.columns / abreast;
    const Register corner = first_row_ * pitch + (first_column_ >> 2);
    for (int i = 0; i < down_; ++i) {
      for (int j = 0; j < count; ++j) {
        const int within = start + (i * shape_.rows * pitch) + (abreast * j * shape_.columns / 4);
        const Register pointer = builder_.address_in(memory_.array, corner + within);
        const Register sum = sums_[(i * across_) + (panel * count) + j].value();
        cooperative::store(builder_, memory_.array, pointer, pitch, sum, sum_type_);
      }
    }
  }

 private:
  static constexpr int abreast = 2;

  Register load(const Register& position, int pitch, bool by_rows, const std::string& type) {
    return cooperative::load(builder_, memory_.array, position, pitch, by_rows, type);
  }

  GpuBuilder& builder_;
  TileMemory memory_;
  MatrixShape shape_;
  std::string left_type_, right_type_, sum_type_;
  int down_, across_;  // a subgroup's matrices
  Register first_row_, first_column_;
  std::vector<cooperative::Sums> sums_;
};

}  // namespace

std::unique_ptr<TileProduct> make_vulkan_tile_product(GpuBuilder& builder, const TileMemory& memory,
                                                      DType dtype, const MatrixShape& shape,
                                                      const Register& subgroup) {
  return std::make_unique<SubgroupProduct>(builder, memory, dtype, shape, subgroup);
}

}  // namespace turnout::kernels
