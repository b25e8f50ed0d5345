#pragma once

#include "ops/arrays/axes.h"

namespace turnout {

inline Axes one_or_all(std::optional<int64_t> axis) { return axis ? Axes(Extents{*axis}) : Axes(); }

/// Integers and booleans in the 64-bit type that their sums and products have.
Tensor widened(const Tensor& x);
/// As `to_compute_type`, but integers that f32 would round become f64. It is for formulas that
/// subtract or compare neighbours, where that rounding is the whole answer.
Tensor to_faithful_float(const Tensor& x);

/// By `combine` and in the type of `x`. An empty axis gives the identity.
Tensor reduce(Op combine, const Tensor& x, const Extents& axes, bool keepdims = false);
/// The same for the running results.
Tensor accumulate(Op combine, const Tensor& x, int64_t axis, CumulativeOptions options = {});
/// log(sum(exp(`shifted`))), with the axes kept, where the maximum is 0.
Tensor log_of_shifted_powers(const Tensor& shifted, const Extents& axes);
/// The first or `last` of the extremes, or of the NaNs.
Tensor position_of_extreme(Op combine, const Tensor& x, int64_t axis, bool keepdims,
                           bool last = false);
/// The last axis as [blocks, `block`], without the elements that fill no whole one.
Tensor whole_blocks(const Tensor& x, int64_t block);
/// Positions along the last axis of `x`, followed by those of the elements that fill no `block`.
Tensor with_rest_of_row(const Tensor& places, const Tensor& x, int64_t block);
/// The largest element of an integer tensor in a graph, and at least 0, as a size.
Integer largest_size(const Tensor& x);
/// One more than the largest of `bins`, read now. The user's `argument` would have said it.
Integer count_of_bins(std::string_view name, const Tensor& bins, std::string_view argument);
/// The root of a sum of powers. At 0, where a norm has its kink, it passes a gradient of 0.
Tensor root_of(const Tensor& sum, double degree = 2);

Tensor without_nan(const Tensor& x, double filler);

/// The position of the first of the `flags` that is set, or INT64_MAX. Without an axis, positions
/// count through all elements.
Tensor first_true(const Tensor& flags, std::optional<int64_t> axis, bool keepdims);

}  // namespace turnout
