#pragma once

#include <string>

#include "backends/device.h"

namespace turnout::kernels {

/// What a kernel with these traits is compiled for.
inline Target target_for(Target target, const KernelTraits& traits) {
  if (!traits.architecture.empty()) target.architecture = traits.architecture;
  return target;
}

/// Compiles a kernel's MLIR to an ELF object, PTX or SPIR-V. Several threads may call it at once.
std::string lower(const std::string& source, const Target& target);

/// The same code as text: assembly, PTX, or MLIR's spelling of SPIR-V.
std::string lower_to_text(const std::string& source, const Target& target);

/// What `lower` gave, as text. Machine code has lost its labels and constants by then.
std::string disassemble(std::string_view code, const Target& target);

}  // namespace turnout::kernels
