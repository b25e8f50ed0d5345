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
  /// These two are for unions, differences and intersections, and mean what they do in `unique`.
  std::optional<int64_t> axis;
  bool sorted = true;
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
/// The distinct elements, or slices along `axis`, with their indices, inverse indices and counts.
/// Only those that are used get computed.
Unique unique(const Tensor& x, const UniqueOptions& options = {});

/// As `unique`, but each NaN is a value of its own.
Unique unique_all(const Tensor& x, const SetOptions& options = {});
/// The distinct elements in ascending order. Each NaN is a value of its own.
Tensor unique_values(const Tensor& x, const SetOptions& options = {});

/// The distinct elements of either operand, or with an `axis` the slices along it. They ascend if
/// `sorted`, and else come as they first occur.
Tensor union1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});
/// The distinct elements of the first operand that the second lacks. The options are those of
/// `union1d`.
Tensor setdiff1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});
struct Intersection {
  Tensor values;
  Tensor x_indices, y_indices;  // of the first occurrences, or -1 in an operand that lacks one
};
/// The distinct elements that both operands have. The options are those of `union1d`.
Intersection intersect1d(const Tensor& x, const Tensor& y, const SetOptions& options = {});
/// As `union1d`, with the places of the values in the operands.
Intersection union_with_indices(const Tensor& x, const Tensor& y, const SetOptions& options = {});
/// As `setdiff1d`, with the places of the values in `x`.
Intersection setdiff_with_indices(const Tensor& x, const Tensor& y, const SetOptions& options = {});

/// For each element, its first position in the flattened set, or -1. With an `axis`, whole slices
/// along it are looked up. Nothing is read.
Tensor locate(const Tensor& x, const Tensor& set, std::optional<int64_t> axis = {});
/// Whether `locate` finds each element or slice, or with `invert` whether it does not.
Tensor isin(const Tensor& x, const Tensor& set, bool invert = false,
            std::optional<int64_t> axis = {});

}  // namespace turnout
