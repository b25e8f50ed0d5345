#pragma once

#include "ops/arrays/axes.h"

namespace turnout {

/// Integers of any type as signed ones, which the IR takes.
Tensor as_index(const Tensor& indices);

/// `x[:, ..., slice]` and `x[:, ..., index]`, at an `axis` that counts from the start.
Tensor sliced(const Tensor& x, int64_t axis, const Slice& slice);
Tensor picked(const Tensor& x, int64_t axis, int64_t index);

/// Checks the `index` of PyTorch's gather and scatter against `x`.
void check_elementwise_index(std::string_view name, const Tensor& x, int64_t axis,
                             const Tensor& index);
/// One index for each axis of `shape`: `index` at `axis`, and an element's own position elsewhere.
Values elementwise_indices(GraphBuilder& b, const Shape& shape, int64_t axis, Value index);

}  // namespace turnout
