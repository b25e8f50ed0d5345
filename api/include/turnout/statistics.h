#pragma once

#include "turnout/operations.h"

namespace turnout {

/// What becomes of an observation in which some variable is NaN.
enum class NanPolicy : std::uint32_t {  // NOLINT(performance-enum-size): as for DType
  propagate,                            // it is kept
  omit,                                 // it is dropped for all variables
  pairwise,  // each pair of variables uses the observations that both have
};

struct CovarianceOptions {
  bool rowvar = true;  // whether a row is a variable, not an observation
  double ddof = 1;     // 0 gives the biased estimate
  /// How often each observation occurs, and how much it counts. A negative weight gives NaN.
  std::optional<Tensor> fweights, aweights;
  NanPolicy nan_policy = NanPolicy::propagate;
};

/// The covariance matrix of the rows, or unless `rowvar` of the columns. The variables of `y` come
/// last. One variable gives a scalar.
Tensor cov(const Tensor& x, const std::optional<Tensor>& y = {},
           const CovarianceOptions& options = {});
/// Pearson's correlation coefficients, for variables laid out as in `cov`.
Tensor corrcoef(const Tensor& x, const std::optional<Tensor>& y = {},
                const CovarianceOptions& options = {});

struct Moments {
  Tensor mean;
  Tensor variance;
};
/// The mean and the variance, from one pass over `x`.
Moments moments(const Tensor& x, const Axes& axes = {}, double correction = 0,
                bool keepdims = false);

struct Histogram {
  Tensor counts;
  Tensor edges;
};

struct HistogramOptions {
  /// The ends of equal bins. By default they are the least and the greatest element.
  std::optional<std::pair<Tensor, Tensor>> range;
  std::optional<Tensor> weights;
  bool density = false;  // whether the result is scaled to an integral of 1
};

/// How many elements lie in each bin, and the edges of the bins. `bins` is a number of equal ones,
/// or their ascending edges. A bin includes its left edge, and the last also its right one.
Histogram histogram(const Tensor& x, const Integer& bins = 10,
                    const HistogramOptions& options = {});
Histogram histogram(const Tensor& x, std::integral auto bins,
                    const HistogramOptions& options = {}) {
  return histogram(x, Integer(bins), options);
}
Histogram histogram(const Tensor& x, const Tensor& edges, const HistogramOptions& options = {});

/// How often each of 0, 1, ... occurs in the vector `x`, or the sum of its `weights`. A negative
/// element is an error. The largest is read at the call, unless `length` says how many to count.
Tensor bincount(const Tensor& x, const std::optional<Tensor>& weights = {},
                const Integer& minlength = 0, const std::optional<Integer>& length = {});

/// Row i is the sum of the rows of `data` whose entry in `segment_ids` is i. Ids out of range are
/// dropped. The largest is read at the call, unless `num_segments` is given.
Tensor segment_sum(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments = {});
/// As `segment_sum`, for minima. An empty segment gives the greatest value of the type.
Tensor segment_min(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments = {});
/// As `segment_sum`, for maxima. An empty segment gives the least value of the type.
Tensor segment_max(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Integer>& num_segments = {});

}  // namespace turnout
