#pragma once

#include "turnout/operations.h"

namespace turnout {

/// What becomes of an observation in which some variable is NaN.
enum class NanPolicy : std::uint8_t {
  propagate,  // it is kept
  omit,       // it is dropped for all variables
  pairwise,   // each pair of variables uses the observations that both have
};

struct CovarianceOptions {
  bool rowvar = true;  // whether a row is a variable, not an observation
  double ddof = 1;     // 0 gives the biased estimate
  /// How often each observation occurs, and how much it counts. A negative weight gives NaN.
  std::optional<Tensor> fweights, aweights;
  NanPolicy nan_policy = NanPolicy::propagate;
};

/// The variables of `y` follow those of `x`. One variable gives a scalar.
Tensor cov(const Tensor& x, const std::optional<Tensor>& y = {},
           const CovarianceOptions& options = {});
Tensor corrcoef(const Tensor& x, const std::optional<Tensor>& y = {},
                const CovarianceOptions& options = {});

struct Moments {
  Tensor mean;
  Tensor variance;
};
/// Both from one pass over `x`.
Moments moments(const Tensor& x, const Axes& axes = {}, double correction = 0,
                bool keepdims = false);

}  // namespace turnout
