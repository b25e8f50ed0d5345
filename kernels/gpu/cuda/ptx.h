#pragma once

#include "kernels/builder.h"

namespace turnout::kernels {

/// Writes PTX that stays where it is, also among accesses to memory. `$0`, `$1`, ... in `text` are
/// the results, and then the operands.
Registers ptx(Builder& builder, const std::string& text, const Registers& operands = {},
              const std::vector<DType>& results = {});

/// The same for PTX whose results replace the values of `updated`, in the same registers.
Registers ptx_in_place(Builder& builder, const std::string& text, const Registers& updated,
                       const Registers& operands = {});

/// The 32-bit address that PTX takes for a `pointer` into shared memory.
Register shared_address(const Register& pointer);
/// The same, in 64 bits, for one into a buffer.
Register global_address(const Pointer& pointer);

}  // namespace turnout::kernels
