// A user's CPU kernel is a symbol in a shared library. Its code carries the whole library, so that
// a saved plan needs no other file.
#pragma once

#include <string>

#include "backends/abi.h"
#include "base/bytes.h"

namespace turnout::cpu {

std::string library_kernel_code(std::string_view symbol, std::string_view library);
bool is_library_kernel(const Bytes& code);
/// The library stays loaded, once for each content: it may have started threads of its own.
abi::CpuKernel load_library_kernel(const Bytes& code);

}  // namespace turnout::cpu
