#include "kernels/gpu/vulkan/cooperative_matrices.h"

namespace turnout::kernels::cooperative {
namespace {

std::string pointer_type(const SharedArray& array) {
  return fmt::format("!spirv.ptr<{}, Workgroup>", array.element);
}

}  // namespace

std::string matrix_type(int rows, int columns, DType dtype, std::string_view use) {
  return fmt::format("!spirv.coopmatrix<{}x{}x{}, Subgroup, Matrix{}>", rows, columns, dtype, use);
}

Register load(GpuBuilder& builder, const SharedArray& array, const Register& position, int pitch,
              bool by_rows, const std::string& type) {
  const Register address = builder.address_in(array, position);
  return builder.effect(
      {}, fmt::format(
              "spirv.KHR.CooperativeMatrixLoad {}, {}, <{}>, <NonPrivatePointer> : {}, i32 -> {}",
              address, builder.integer(DType::i32, pitch), by_rows ? "RowMajor" : "ColumnMajor",
              pointer_type(array), type));
}

void store(GpuBuilder& builder, const SharedArray& array, const Register& address, int pitch,
           const Register& matrix, const std::string& type) {
  builder.statement(fmt::format(
      "spirv.KHR.CooperativeMatrixStore {}, {}, {}, <RowMajor>, <NonPrivatePointer> : {}, {}, i32",
      address, matrix, builder.integer(DType::i32, pitch), pointer_type(array), type));
}

Sums::Sums(GpuBuilder& builder, std::string type)
    : builder_(builder),
      type_(std::move(type)),
      variable_(
          builder.effect({}, fmt::format("spirv.Variable : !spirv.ptr<{}, Function>", type_))) {
  set(builder.effect({}, fmt::format("spirv.CompositeConstruct {} : (f32) -> {}",
                                     builder.real(DType::f32, 0), type_)));
}

Register Sums::value() const {
  return builder_.effect({}, fmt::format(R"(spirv.Load "Function" {} : {})", variable_, type_));
}

void Sums::add(const Register& left, const std::string& left_type, const Register& right,
               const std::string& right_type) const {
  set(builder_.effect({}, fmt::format("spirv.KHR.CooperativeMatrixMulAdd {}, {}, {} : {}, {} -> {}",
                                      left, right, value(), left_type, right_type, type_)));
}

void Sums::set(const Register& matrix) const {
  builder_.statement(
      fmt::format(R"(spirv.Store "Function" {}, {} : {})", variable_, matrix, type_));
}

}  // namespace turnout::kernels::cooperative
