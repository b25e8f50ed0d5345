// What is built on sorting. NaN is larger than any number, and complex numbers go by their real
// parts first.
#pragma once

#include "turnout/operations.h"

namespace turnout {

struct Ordered {
  Tensor values;
  Tensor indices;  // where each came from; of equal ones, the first comes first
};

/// The `k` largest elements, the largest first, or the same for the smallest.
Ordered topk(const Tensor& x, const Integer& k, int64_t axis = -1, bool largest = true);
/// By absolute value, and then by angle in (-pi, pi].
Ordered sort_by_magnitude(const Tensor& x, int64_t axis = -1, bool descending = false);
/// The rows of a matrix, by the first of `columns`, then by the second, and so on. `descending` has
/// one entry for all columns, or one for each.
Ordered sort_rows(const Tensor& x, const Axes& columns = {},
                  const std::vector<bool>& descending = {false});

/// The stable order by several keys, of which the last counts most. Each keeps its own type.
Tensor lexsort(const Tensors& keys, int64_t axis = -1);
/// The same for keys that lie along the first axis.
Tensor lexsort(const Tensor& keys, int64_t axis = -1);

Tensor median(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor nanmedian(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

/// Where each of `values` would go in the vector `sorted`: on the "left" or "right" `side` of its
/// equals. With a `sorter`, the vector is sorted only when it is read in that order.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, std::string_view side = "left",
                    const std::optional<Tensor>& sorter = {});

}  // namespace turnout
