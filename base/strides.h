#pragma once

#include <cstdlib>

#include "base/shape.h"

namespace turnout {

/// How many elements of a strided array lie before its first one, and after it. It is not empty.
inline std::pair<int64_t, int64_t> reach_of(const Extents& extents, const Extents& strides) {
  int64_t before = 0;
  int64_t after = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    (strides[axis] < 0 ? before : after) +=
        checked_multiply(std::abs(strides[axis]), extents[axis] - 1);
  return {before, after};
}

inline bool is_dense(const Extents& extents, const Extents& strides) {
  int64_t expected = 1;
  for (std::size_t axis = extents.size(); axis-- > 0; expected *= extents[axis]) {
    if (extents[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

}  // namespace turnout
