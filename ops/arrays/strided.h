// Another library's array on a GPU, whatever its strides.
#pragma once

#include "lazy/state.h"

namespace turnout {

/// Elements of `span`, a vector, by their row-major position in `extents`.
struct StridedArray {
  DeviceArray span;
  int64_t offset = 0;  // of the first element
  Extents extents, strides;
};

/// A tensor that copies nothing: whatever uses it reads `array` where it lies.
Tensor view_of(const StridedArray& array, Allocator* pin);

/// The elements at `address` on the device of `place`. They stay valid while `owner` lives.
Tensor share_foreign(Allocator& place, int64_t address, DType dtype, const Extents& extents,
                     const Extents& strides, std::shared_ptr<void> owner);

}  // namespace turnout
