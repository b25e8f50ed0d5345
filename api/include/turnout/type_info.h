// The array API standard's questions about element types.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace turnout {

struct FloatInfo {
  DType dtype;
  int bits;
  double eps, min, max, smallest_normal;
};
/// The precision and range of a float type. A complex type is described by its parts.
FloatInfo finfo(DType dtype);

struct IntegerInfo {
  DType dtype;
  int bits;
  int64_t min;
  uint64_t max;
};
/// The width and range of an integer type.
IntegerInfo iinfo(DType dtype);

/// Whether `dtype` is of the `kind`: "bool", "signed integer", "unsigned integer", "integral",
/// "real floating", "complex floating" or "numeric".
bool isdtype(DType dtype, std::string_view kind);
/// Whether the two types promote to `to`.
bool can_cast(DType from, DType to);

}  // namespace turnout
