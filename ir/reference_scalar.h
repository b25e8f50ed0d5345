#pragma once

#include "base/array.h"
#include "ir/op.h"

namespace turnout::reference {

/// An element. The type of the tensor says which members are in use; an 8-bit float keeps its code
/// as an integer.
struct Cell {
  union {
    double real;
    int64_t integer;
  };
  int64_t imaginary_bits = 0;  // what the union would hold for that part

  Cell imaginary() const { return {.integer = imaginary_bits}; }
  static Cell pair(Cell first, Cell second);
};

Cell read(const Array& array, int64_t position);
void write(Array& array, int64_t position, Cell cell);

/// A scalar operation other than select and cast, on operands of type `dtype`.
Cell apply(Op op, DType dtype, Cell a, Cell b = {});
/// The same on floats in extended precision, since double is no better than a kernel in f64.
long double exact_value(Op op, long double x, long double y = 0);
/// Converts `cell` of type `from` to the type of `scratch`, which has one element.
Cell convert(Cell cell, DType from, Array& scratch);

}  // namespace turnout::reference
