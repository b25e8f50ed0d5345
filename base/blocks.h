#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace turnout {

/// The element at `position` of the quantized `blocks`. It shares no code with the kernels'
/// decoder.
float decode_element(DType dtype, const std::byte* blocks, int64_t position);

}  // namespace turnout
