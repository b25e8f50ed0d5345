#pragma once

#include "base/array.h"
#include "ir/op.h"

namespace turnout::reference {

/// An element of any real type. The type of the tensor says which member is in use.
union Cell {
  double real;
  int64_t integer;
};

Cell read(const Array& array, int64_t position);
void write(Array& array, int64_t position, Cell cell);

/// A scalar operation other than select and cast, on operands of type `dtype`.
Cell apply(Op op, DType dtype, Cell a, Cell b = {});
/// Converts `cell` of type `from` to the type of `scratch`, which has one element.
Cell convert(Cell cell, DType from, Array& scratch);

}  // namespace turnout::reference
