#pragma once

#include <string>

#include "backends/target.h"

namespace turnout::kernels {

/// Compiles CUDA source to PTX through NVRTC, which is opened at run time and needs no GPU. Throws
/// unless the result has the ABI's entry point, with that many 64-bit `arguments`.
std::string compile_cuda(const std::string& source, const std::string& file, int arguments,
                         const Target& target);

}  // namespace turnout::kernels
