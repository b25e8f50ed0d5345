#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// `tril` or `triu`, for a diagonal `k` that may depend on data.
Tensor triangle(const Tensor& x, const Tensor& k, bool is_lower);

}  // namespace turnout
