// The length of these results depends on the data, so one count is read at the call. With a `size`
// nothing is read, as the transforms require: the result is cut to that size, or filled up.
#pragma once

#include "turnout/operations.h"

namespace turnout {

struct NonzeroOptions {
  std::optional<Integer> size;
  std::optional<Integer> limit;  // cuts as `size` does, but never fills
  bool last = false;             // whether a cut keeps the end
  int64_t fill_value = -1;
};
Tensors nonzero(const Tensor& x, const NonzeroOptions& options);

struct SetOptions {
  std::optional<Integer> size;
  Tensor fill_value = 0;  // for values; indices are filled with -1, and counts with 0
};

struct UniqueOptions {
  std::optional<int64_t> axis;  // along which whole slices are compared; else `x` is flattened
  bool sorted = true;           // else in the order of `indices`
  bool last = false;            // whether `indices` are those of the last occurrences
  bool equal_nan = true;        // whether all NaNs are one value. In slices they never are
  std::optional<Integer> size;
  Tensor fill_value = 0;
};
struct Unique {
  Tensor values;
  Tensor indices;          // of each value in `x`
  Tensor inverse_indices;  // of each element of `x` among the values
  Tensor counts;
};
/// Only the members that are used get computed.
Unique unique(const Tensor& x, const UniqueOptions& options = {});

/// The standard's forms, in which each NaN is a value of its own.
Unique unique_all(const Tensor& x, const SetOptions& options = {});
Tensor unique_values(const Tensor& x, const SetOptions& options = {});

/// Each gives distinct values in ascending order.
Tensor union1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});
Tensor setdiff1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});
struct Intersection {
  Tensor values;
  Tensor x_indices, y_indices;  // of the first occurrences, in the flattened operands
};
Intersection intersect1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});

/// For each element of `x`, its first position in the flattened `set`, or -1. Nothing is read.
Tensor locate(const Tensor& x, const Tensor& set);
Tensor isin(const Tensor& x, const Tensor& set, bool invert = false);

}  // namespace turnout
