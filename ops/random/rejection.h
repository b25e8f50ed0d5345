// Distributions whose draws may be rejected. A loop goes on until every element has one.
#pragma once

#include "turnout/random.h"

namespace turnout::random {

/// The logarithms of gamma-distributed numbers, which for a small shape would themselves round to
/// 0. `shape` is f32 or f64, and has the shape of the result.
Tensor log_of_gamma(const Generator& generator, const Tensor& shape);

/// i64 counts, for a `mean` of the same kind.
Tensor poisson_counts(const Generator& generator, const Tensor& mean);

}  // namespace turnout::random
