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

}  // namespace turnout::kernels::cooperative
