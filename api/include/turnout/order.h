// What is built on sorting. NaN is larger than any number, and complex numbers go by their real
// parts first.
#pragma once

#include "turnout/operations.h"

namespace turnout {

struct Ordered {
  Tensor values;
  Tensor indices;  // where each came from; of equal ones, the first comes first
};

/// The `k` largest elements, the largest first, or the same for the smallest. Also gives their
/// indices.
Ordered topk(const Tensor& x, const Integer& k, int64_t axis = -1, bool largest = true);
/// Sorts by absolute value, and then by angle in (-pi, pi]. Also gives the indices.
Ordered sort_by_magnitude(const Tensor& x, int64_t axis = -1, bool descending = false);
/// Sorts the rows of a matrix by the first of `columns`, then by the second, and so on.
/// `descending` has one entry for all columns, or one for each. Also gives the indices.
Ordered sort_rows(const Tensor& x, const Axes& columns = {},
                  const std::vector<bool>& descending = {false});

/// The stable order by several keys, of which the last counts most. Each keeps its own type.
Tensor lexsort(const Tensors& keys, int64_t axis = -1);
/// The keys may also lie along the first axis of one tensor.
Tensor lexsort(const Tensor& keys, int64_t axis = -1);

/// The middle element over some axes or all, or the mean of the two in the middle.
Tensor median(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// As `median`, omitting NaN.
Tensor nanmedian(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

/// Where each of `values` would go in the vector `sorted`: on the "left" or "right" `side` of its
/// equals. With a `sorter`, the vector is sorted only when it is read in that order.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, std::string_view side = "left",
                    const std::optional<Tensor>& sorter = {});

/// The value below which the share `q` of the elements lies. The axes of `q` come first in the
/// result. Between two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint".
Tensor quantile(const Tensor& x, const Tensor& q, const Axes& axes = {},
                std::string_view method = "linear", bool keepdims = false);
/// As `quantile`, omitting NaN.
Tensor nanquantile(const Tensor& x, const Tensor& q, const Axes& axes = {},
                   std::string_view method = "linear", bool keepdims = false);
/// As `quantile`, with `q` from 0 to 100.
Tensor percentile(const Tensor& x, const Tensor& q, const Axes& axes = {},
                  std::string_view method = "linear", bool keepdims = false);

/// At each `x`, the line through the neighbouring points of `xp`, which ascends, and `fp`. Outside
/// them it is `left` or `right`, by default the nearest value, unless `xp` has a `period`.
Tensor interp(const Tensor& x, const Tensor& xp, const Tensor& fp,
              const std::optional<Tensor>& left = {}, const std::optional<Tensor>& right = {},
              std::optional<double> period = {});

}  // namespace turnout
