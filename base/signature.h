#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/array.h"

namespace turnout {

/// An input or output of a graph or plan.
struct Port {
  std::string name;
  TensorType type;
};

/// `array` in the type of `port`, with a notice, if both are floats or both are integers. Throws if
/// an integer would change. Any other array stays as it is.
Array converted_for(const Port& port, const Array& array);

/// Puts `arrays` in the order of `ports`, converted for them. A missing or unknown name is an
/// error.
std::vector<Array> order_inputs(std::span<const Port> ports, const NamedArrays& arrays);

/// Checks the types and shapes of `arrays`, and returns the sizes that they give to the symbols.
SymbolValues bind_inputs(std::span<const Port> ports, std::span<const Array> arrays);

/// Gives each of `symbols` the matching element of `array`.
void bind_elements(const Shape& symbols, const Array& array, SymbolValues& values);

}  // namespace turnout
