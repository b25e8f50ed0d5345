#pragma once

#include "turnout/tensor.h"

namespace turnout {

/// As `assign`. With `is_unique` the caller promises that no element is written twice, so the
/// writes need no order. Where one is, it gets any of its values.
Tensor assign(const Tensor& x, const std::vector<Index>& indices, const Tensor& value,
              bool is_unique);

}  // namespace turnout
