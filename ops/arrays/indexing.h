#pragma once

#include "ops/arrays/axes.h"

namespace turnout {

/// Integers of any type as signed ones, which the IR takes.
Tensor as_index(const Tensor& indices);

/// `x[:, ..., slice]` and `x[:, ..., index]`.
Tensor sliced(const Tensor& x, int64_t axis, const Slice& slice);
Tensor picked(const Tensor& x, int64_t axis, const Integer& index);
/// `count` elements of `axis` from `start` on. Nothing is clamped.
Tensor narrow(const Tensor& x, int64_t axis, const Integer& start, const Integer& count);

/// NumPy's `x[:, ..., indices[0], indices[1], ...]`, the first index at `axis`.
Tensor gather_at(const Tensor& x, const Tensors& indices, int64_t axis = 0);
/// `x` with `updates` written where that would read, in order, or combined with what is there.
Tensor scatter_at(const Tensor& x, const Tensor& updates, const Tensors& indices, int64_t axis = 0,
                  std::optional<Op> combine = {});
/// The same in parallel. No index may repeat.
Tensor scatter_unique(const Tensor& x, const Tensor& updates, const Tensors& indices,
                      int64_t axis = 0);
/// The indices that take `chosen` on `axis`, and each element's own position on the other axes.
Tensors indices_along(const Tensor& chosen, int64_t axis);

/// Checks the `index` of PyTorch's gather and scatter against `x`.
void check_elementwise_index(std::string_view name, const Tensor& x, int64_t axis,
                             const Tensor& index);

}  // namespace turnout
