// Beside the block types of GGUF there are these, which hold the weights of ONNX models exactly:
//   q4_32, q4_64, q8_32   an f16 zero, an f32 scale and the codes: (code - zero) * scale
//   nf4_32, fp4_32        an f32 scale and the codes: codebook[code] * scale
// As in q4_0, each 16 bytes of 4-bit codes have 16 in their low halves, and then 16 in the high
// ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace turnout {

/// The element at `position` of the quantized `blocks`. It shares no code with the kernels'
/// decoder.
float decode_element(DType dtype, const std::byte* blocks, int64_t position);

/// What each code stands for. It is empty for the types whose codes are numbers.
std::span<const float> codebook(DType dtype);
/// The same for the types whose 16 codes stand for whole numbers.
std::span<const int8_t> whole_levels(DType dtype);
/// The 512 rows of four magnitudes that the codes of iq3_s pick from, with one in each byte.
std::span<const uint32_t> magnitude_grid();

}  // namespace turnout
