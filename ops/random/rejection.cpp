#include "ops/random/rejection.h"

#include <numbers>

#include "ops/elementwise/promotion.h"
#include "ops/random/distributions.h"
#include "turnout/transforms.h"
#include "turnout/type_info.h"

namespace turnout::random {
namespace {

/// In (0, 1].
Tensor uniform_like(const Generator& generator, const Tensor& like) {
  return 1 - unit_uniform(generator.bits_like(like), like.dtype());
}

/// The first tensor of the state says which elements are not done.
Tensors until_done(const Function& body, const Tensors& state) {
  return while_loop([](const Tensors& now) { return Tensors{any(now[0])}; }, body, state);
}

// Marsaglia and Tsang, "A simple method for generating gamma variables", for a shape of 1 or more.
Tensor gamma_from_one(const Generator& generator, const Tensor& shape) {
  const Tensor middle = shape - (1.0 / 3);
  const Tensor spread = rsqrt(middle * 9);
  const auto attempt = [&](const Tensors& state) -> Tensors {
    const Tensor z = unit_normal([&] { return generator.bits_like(state[1]); }, shape.dtype());
    const Tensor t = z * spread;
    // 1 - v + log v, for v = (1 + t)^3.
    const Tensor excess = (log1p(t) - t) * 3 - square(t) * (t + 3);
    const Tensor is_accepted =
        log(uniform_like(generator, state[1])) <= square(z) * 0.5 + middle * excess;
    return {state[0] & !is_accepted, where(state[0], middle * (t + 1) * square(t + 1), state[1])};
  };
  return until_done(attempt, {isfinite(shape), shape})[1];
}

/// How a draw `x` moves with the shape while its rank stays: minus the slope of the distribution
/// function, from its power series, over the density.
Tensor slope_by_shape(const Tensor& x, const Tensor& shape) {
  const auto add_term = [&](const Tensors& state) -> Tensors {
    const Tensor next = state[1] + 1;
    const Tensor sum = state[3] + state[2] * (digamma(next) - log(x));
    const Tensor term = state[2] * x / next;
    return {(term > finfo(x.dtype()).eps / 64) | (next < x), next, term, sum};
  };
  // Beyond this the series takes too many terms, and the normal limit has the digits of an f32.
  const Tensor is_large = !(shape < 1e6);
  const Tensor small = where(is_large, NAN, shape);
  const Tensor series = until_done(add_term, {!is_large, small, x / small, zeros_like(x)})[3];
  return where(is_large, (x / shape + 1) * 0.5, series);
}

Tensor differentiable_gamma(const Generator& generator, const Tensor& shape) {
  const auto drawn = [&](const Tensors& in) { return Tensors{gamma_from_one(generator, in[0])}; };
  const auto rule = [&](const Tensors& in, const Tensors& tangents) {
    const Tensor x = differentiable_gamma(generator, in[0]);
    return Differentiated{{x}, {tangents[0] * slope_by_shape(x, in[0])}};
  };
  return custom_jvp(drawn, rule)({shape})[0];
}

/// The logarithm of the probability of the count `mean + excess`, in a form that does not cancel.
Tensor log_poisson(const Tensor& mean, const Tensor& excess) {
  const Tensor k = round(mean + excess);
  const Tensor stirling = k * log1p(-excess / k) + excess - log(k * (2 * std::numbers::pi)) * 0.5 -
                          (1.0 / 12 - (1.0 / 360) / square(k)) / k;
  return where(k < 32, k * log(mean) - mean - lgamma(k + 1), stirling);
}

}  // namespace

Tensor log_of_gamma(const Generator& generator, const Tensor& shape) {
  // A draw for a + 1, times a uniform number to the power 1 / a, is one for a.
  const Tensor is_small = shape < 1;
  const Tensor x = differentiable_gamma(generator, where(is_small, shape + 1, shape));
  return log(x) + where(is_small, (log(uniform_like(generator, shape)) - 1e-30) / shape, 0);
}

// Below a mean of 10, it counts the uniform numbers whose product stays above exp(-mean). From
// there on it follows Hormann, "The transformed rejection method for generating Poisson random
// variables".
Tensor poisson_counts(const Generator& generator, const Tensor& mean) {
  const Tensor is_small = mean < 10;
  const Tensor b = sqrt(mean) * 2.53 + 0.931;
  const Tensor a = b * 0.02483 - 0.059;
  const Tensor whole = floor(mean);
  const auto attempt = [&](const Tensors& state) -> Tensors {
    const Tensor u = uniform_like(generator, state[2]) - 0.5;
    const Tensor v = uniform_like(generator, state[2]);
    const Tensor rest = state[2] + log(v);
    const Tensor margin = 0.5 - abs(u);
    const Tensor offset = floor((a * 2 / margin + b) * u + (mean - whole) + 0.43);
    const Tensor hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / square(margin) + b);
    const Tensor is_accepted = (margin > 0) & (whole + offset >= 0) &
                               (log(v * hat) <= log_poisson(mean, offset - (mean - whole)));
    const Tensor count = where(is_small, state[1] + astype(rest > 0, DType::i64),
                               astype(whole, DType::i64) + astype(offset, DType::i64));
    return {state[0] & where(is_small, rest > 0, !is_accepted), where(state[0], count, state[1]),
            rest};
  };
  return until_done(attempt, {mean > 0, zeros_like(astype(mean, DType::i64)), mean})[1];
}

}  // namespace turnout::random
