#include "base/halves.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace turnout {
namespace {

constexpr uint32_t infinity = 0x7f800000;

// Both take the bits of a magnitude, and have no branch, so that their loops become vectors.

uint32_t to_bf16(uint32_t bits) {
  return bits > infinity ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

uint32_t to_f16(uint32_t bits) {
  constexpr uint32_t rebias = (127 - 15) << 23;
  constexpr uint32_t smallest_normal = rebias + (1 << 23);
  const uint32_t normal = std::min((bits - rebias + 0xfff + ((bits >> 13) & 1)) >> 13, 0x7c00U);
  // Beside 0.5, the last place of an f32 is that of a subnormal f16.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t number = bits < smallest_normal ? subnormal : normal;
  return bits > infinity ? 0x7e00 : number;
}

/// Returns the largest finite magnitude.
template <uint32_t (*Round)(uint32_t)>
uint32_t round_all(const std::byte* source, std::byte* destination, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, source + (4 * i), 4);
    const uint32_t magnitude = bits & 0x7fffffff;
    const auto half = static_cast<uint16_t>(Round(magnitude) | ((bits >> 16) & 0x8000));
    std::memcpy(destination + (2 * i), &half, 2);
    largest = std::max(largest, magnitude < infinity ? magnitude : 0);
  }
  return largest;
}

}  // namespace

Array round_to_half(const Array& singles, DType half) {
  Array halves(half, singles.extents());
  const auto round = half == DType::f16 ? round_all<to_f16> : round_all<to_bf16>;
  const uint32_t largest = round(singles.bytes().data(), halves.bytes().data(), singles.size());
  if (half == DType::f16 ? to_f16(largest) == 0x7c00 : to_bf16(largest) == infinity >> 16) {
    fail(ErrorCode::invalid_argument, "a number of size {} is beyond the range of {}",
         std::bit_cast<float>(largest), half);
  }
  return halves;
}

}  // namespace turnout
