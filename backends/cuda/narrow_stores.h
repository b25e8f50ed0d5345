#pragma once

#include <string>
#include <string_view>

namespace turnout::cuda {

/// PTX stores the low bits of a register that is wider than the store. But if a float instruction
/// wrote that register, NVIDIA's assembler converts its value to an integer instead. This puts a
/// move, which costs nothing, before each such store, so that the register holds plain bits.
std::string guard_narrow_stores(std::string_view ptx);

}  // namespace turnout::cuda
