// Elements that lie a few apart, or in reverse. Moving all that lies between them through a shuffle
// is several times faster than a gather or a scatter.
#pragma once

#include "kernels/cpu/cpu_builder.h"

namespace turnout::kernels {

/// The step of `address` along `variable`, if it is one that these functions take.
std::optional<int> short_stride(const Formula& formula, const Size& address,
                                const std::string& variable);

/// `first` points to the element of the first lane. Only those of the lanes in `mask` are touched.
Register load_strided(CpuBuilder& builder, const Pointer& first, int stride, const Register& mask);
void store_strided(CpuBuilder& builder, const Pointer& first, int stride, const Register& value,
                   const Register& mask);

}  // namespace turnout::kernels
