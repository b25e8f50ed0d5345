#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// The neighbour of `x` on the side of `y`, in their common type. It has no gradient.
Tensor nextafter(const Tensor& x, const Tensor& y);

}  // namespace turnout
