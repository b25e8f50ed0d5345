#pragma once

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

std::unique_ptr<MatrixUnits> make_cuda_matrix_units(GpuBuilder& builder, DType dtype);
std::unique_ptr<MatrixUnits> make_vulkan_matrix_units(GpuBuilder& builder, const Target& target,
                                                      DType dtype, int group_size);

}  // namespace turnout::kernels
