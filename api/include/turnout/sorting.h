#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// Sorts along `axis`. NaN is the largest, and -0 precedes 0. Complex numbers go by their real,
/// then their imaginary part.
Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false);

/// The indices that sort along `axis`. Equal elements, among them both zeros, keep their order in
/// either direction.
Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false);

}  // namespace turnout
