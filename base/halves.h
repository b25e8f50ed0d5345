#pragma once

#include "base/array.h"

namespace turnout {

/// An f32 array rounded to f16 or bf16, many times faster than element by element. Throws if a
/// finite number becomes infinite.
Array round_to_half(const Array& singles, DType half);

}  // namespace turnout
