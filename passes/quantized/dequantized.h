#pragma once

#include "ir/builder.h"

namespace turnout {

/// (codes - zero) * scale, each in the shape of the whole.
struct Dequantized {
  Value codes, scale;
  Value zero;                 // none for 0
  std::vector<double> zeros;  // the numbers in it
};

/// The parts of `value`, if it is that in f32, or a view of it, with 8-bit codes and constant
/// parameters. It adds the same views of the parts.
std::optional<Dequantized> as_dequantized(GraphBuilder& b, Value value);

}  // namespace turnout
