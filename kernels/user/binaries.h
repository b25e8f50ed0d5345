// A driver or loader may crash on a file that does not fit its contract, so the file is read first.
#pragma once

#include <string_view>

#include "base/bytes.h"

namespace turnout::kernels {

/// Throws unless `module` is SPIR-V with the ABI's entry point, groups of that size, and no
/// descriptors.
void check_spirv(const Bytes& module, int group_size);

/// Throws unless `library` is a whole shared library. Runs none of its code.
bool exports_function(const Bytes& library, std::string_view symbol);

}  // namespace turnout::kernels
