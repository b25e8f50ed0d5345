#pragma once

#include <string>

#include "backends/target.h"

namespace turnout::kernels {

/// Compiles a kernel's MLIR to an ELF object, PTX or SPIR-V. Several threads may call it at once.
std::string lower(const std::string& source, const Target& target);

}  // namespace turnout::kernels
