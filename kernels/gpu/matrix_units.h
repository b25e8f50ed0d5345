#pragma once

#include "kernels/gpu/gpu_builder.h"

namespace turnout::kernels {

/// Gives the address of an element of a shared array, as the backend's loads take it.
using SharedAddress = std::function<Register(const SharedArray&, const Register& position)>;

std::unique_ptr<MatrixUnits> make_cuda_matrix_units(GpuBuilder& builder, DType dtype,
                                                    SharedAddress address);
std::unique_ptr<MatrixUnits> make_vulkan_matrix_units(GpuBuilder& builder, DType dtype,
                                                      int group_size, SharedAddress address);

}  // namespace turnout::kernels
