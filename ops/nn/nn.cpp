#include "turnout/nn.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "passes/matrices.h"

namespace turnout::nn {
namespace {

using lazy::operation;

/// Zero mean and unit variance over `axes`.
Tensor normalized(const Tensor& x, const Extents& axes, double eps) {
  Extents parameters = axes;
  parameters.push_back(std::bit_cast<int64_t>(eps));
  return operation("layer_norm", parameters, {to_float(x)}, [=](GraphBuilder& b, const Values& in) {
    return b.layer_norm(in[0], axes, eps);
  });
}

void check_channels(std::string_view name, const Tensor& x,
                    std::initializer_list<std::optional<Tensor>> vectors) {
  if (x.ndim() < 2) {
    fail(ErrorCode::invalid_argument, "{}: expected [batch, channels, ...], found {}", name,
         shape_text(x));
  }
  for (const std::optional<Tensor>& vector : vectors) {
    if (!vector || vector->shape() == Extents{x.shape()[1]}) continue;
    fail(ErrorCode::invalid_argument, "{}: expected one value for each of {} channels, found {}",
         name, x.shape()[1], shape_text(*vector));
  }
}

/// Lets a `vector` with one value a channel broadcast against `x`.
Tensor by_channel(const Tensor& vector, const Tensor& x) {
  return insert_axes(vector, 1, x.ndim() - 2);
}

Tensor scaled(const Tensor& x, const std::optional<Tensor>& weight,
              const std::optional<Tensor>& bias) {
  const Tensor product = weight ? x * *weight : x;
  return bias ? product + *bias : product;
}

/// `standard` is `x` normalized, in its compute type.
Tensor finish_norm(const Tensor& standard, const Tensor& x, const std::optional<Tensor>& weight,
                   const std::optional<Tensor>& bias) {
  const Tensor like = to_float(x);
  return astype(scaled(standard, weight, bias),
                result_type({like, weight.value_or(like), bias.value_or(like)}));
}

/// A run fails if one of `labels` is negative, which as an index would count from the end.
Tensor natural_labels(const Tensor& labels) {
  return operation("cross_entropy", {}, {labels}, [](GraphBuilder& b, const Values& in) {
    return unless_failed(b, in[0], b.apply(Op::maximum, b.apply(Op::negative, in), 0),
                         "cross_entropy: the label -{} is negative, and is not ignore_index");
  });
}

Tensor scaled_by_channel(const Tensor& x, const std::optional<Tensor>& weight,
                         const std::optional<Tensor>& bias) {
  const Tensor product = weight ? x * by_channel(*weight, x) : x;
  return bias ? product + by_channel(*bias, x) : product;
}

}  // namespace

Tensor relu(const Tensor& x) {
  // Not `maximum`, which would pass half the gradient at 0.
  return operation("relu", {}, {x}, [](GraphBuilder& b, const Values& in) {
    const Value zero = b.scalar(b.dtype(in[0]), 0);
    return b.apply(Op::select, {b.apply(Op::less_equal, {in[0], zero}), zero, in[0]});
  });
}

Tensor sigmoid(const Tensor& x) { return elementwise(Op::sigmoid, {to_float(x)}); }
Tensor silu(const Tensor& x) { return x * sigmoid(x); }
Tensor step(const Tensor& x) { return astype(x > 0, x.dtype()); }

Tensor gelu(const Tensor& x, std::string_view approximate) {
  if (approximate == "none") return elementwise(Op::gelu, {to_float(x)});
  if (approximate != "tanh") {
    fail(ErrorCode::invalid_argument, "gelu: approximate is 'none' or 'tanh', not '{}'",
         approximate);
  }
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor wide = to_compute_type(x);
  return astype(wide * sigmoid(wide * (square(wide) * (0.044715 * slope) + slope)),
                as_float(x.dtype()));
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  if (beta == 0 || !std::isfinite(beta))
    fail(ErrorCode::invalid_argument, "softplus: beta must be finite and not 0, found {}", beta);
  const Tensor wide = to_compute_type(x);
  const Tensor steep = wide * beta;
  return astype(where(steep > threshold, wide, logaddexp(steep, 0) / beta), as_float(x.dtype()));
}

Tensor softmax(const Tensor& x, int64_t axis) {
  return operation("softmax", {axis}, {to_float(x)},
                   [=](GraphBuilder& b, const Values& in) { return b.softmax(in[0], {axis}); });
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  // Shifted first, so that large logits do not swamp the small result. Rounding stops the gradient.
  const Tensor wide = to_compute_type(x);
  const Tensor shifted = wide - ceil(max(wide, Extents{axis}, true));
  const Tensor result = shifted - log(sum(exp(shifted), Extents{axis}, true));
  // Rounding may lift a near certainty above 0.
  return astype(where(result > 0, 0, result), as_float(x.dtype()));
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps) {
  return finish_norm(normalized(to_compute_type(x), {-1}, eps), x, weight, bias);
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double eps) {
  const Tensor wide = to_compute_type(x);
  return finish_norm(wide * rsqrt(mean(square(wide), Extents{-1}, true) + eps), x, weight, {});
}

BatchNorm batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, bool training, double momentum,
                     double eps) {
  check_channels("batch_norm", x, {running_mean, running_var, weight, bias});
  const Tensor wide = to_compute_type(x);
  const auto finish = [&](const Tensor& standard) {
    return astype(scaled_by_channel(standard, weight, bias), as_float(x.dtype()));
  };
  if (!training) {
    if (!running_mean || !running_var)
      fail(ErrorCode::invalid_argument, "batch_norm: inference needs the running statistics");
    const Tensor factor = rsqrt(astype(*running_var, wide.dtype()) + eps);
    return {finish((wide - by_channel(*running_mean, x)) * by_channel(factor, x)), running_mean,
            running_var};
  }
  if (x.size() < 2 * x.shape()[1]) {
    fail(ErrorCode::invalid_argument,
         "batch_norm: training needs more than one value a channel, found {}", shape_text(x));
  }
  Extents axes = axis_range(1, x.ndim());
  axes[0] = 0;
  const auto moved = [&](const Tensor& running, const Tensor& now) {
    return astype(to_compute_type(running) * (1 - momentum) + now * momentum,
                  as_float(running.dtype()));
  };
  BatchNorm result{finish(normalized(wide, axes, eps))};
  if (running_mean) result.running_mean = moved(*running_mean, mean(wide, axes));
  if (running_var) result.running_var = moved(*running_var, var(wide, axes, 1));
  return result;
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps) {
  check_channels("group_norm", x, {weight, bias});
  if (num_groups < 1 || x.shape()[1] % num_groups != 0) {
    fail(ErrorCode::invalid_argument, "group_norm: {} channels do not divide into {} groups",
         x.shape()[1], num_groups);
  }
  const Tensor groups = unflatten(to_compute_type(x), 1, {num_groups, -1});
  const Tensor standard = reshape_like(normalized(groups, axis_range(2, groups.ndim()), eps), x);
  return astype(scaled_by_channel(standard, weight, bias), as_float(x.dtype()));
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  return scaled(matmul(x, matrix_transpose(weight)), {}, bias);
}

Tensor embedding(const Tensor& indices, const Tensor& weight) { return take(weight, indices); }

Tensor rope(const Tensor& x, const Tensor& offset, const RopeOptions& options) {
  if (x.ndim() < 2) {
    fail(ErrorCode::invalid_argument, "rope: expected [..., sequence, features], found {}",
         shape_text(x));
  }
  const int64_t last = x.ndim() - 1;
  const int64_t turned = options.dims.value_or(x.shape()[last]);
  if (turned < 2 || turned % 2 != 0 || turned > x.shape()[last]) {
    fail(ErrorCode::invalid_argument, "rope: cannot make pairs of {} of the {} features", turned,
         x.shape()[last]);
  }
  if (!broadcasts_to(offset, {x.shape().begin(), x.shape().end() - 2})) {
    fail(ErrorCode::invalid_argument, "rope: an offset of {} does not suit the leading axes of {}",
         shape_text(offset), shape_text(x));
  }
  if (!(options.base > 0))
    fail(ErrorCode::invalid_argument, "rope: the base must be positive, found {}", options.base);
  if (turned < x.shape()[last]) {
    const Tensors parts = split_at(x, {turned}, last);
    return concat({rope(parts[0], offset, options), parts[1]}, last);
  }

  const int64_t within_pair = options.interleaved ? -1 : -2;
  const Tensor pairs =
      unflatten(to_compute_type(x), last, options.interleaved ? Extents{-1, 2} : Extents{2, -1});
  const auto real = [&](const Tensor& number) { return astype(number, pairs.dtype()); };
  const Tensor exponents =
      real(positions(pairs, options.interleaved ? -2 : -1) * -2) / real(extent_of(x, last));
  const Tensor places = real(positions(pairs, -3)) + insert_axes(real(offset), offset.ndim(), 3);
  const Tensor angles = places * options.scale * pow(options.base, exponents);
  const Tensor signs = real(positions(pairs, within_pair) * 2 - 1);
  const Tensor rotated =
      pairs * cos(angles) + flip(pairs, Extents{within_pair}) * (sin(angles) * signs);
  return astype(reshape_like(rotated, x), as_float(x.dtype()));
}

Tensor dropout(const Tensor& x, double p, bool training, const random::Generator& generator) {
  if (!(p >= 0 && p <= 1))
    fail(ErrorCode::invalid_argument, "dropout: p must lie in [0, 1], found {}", p);
  if (!training || p == 0) return x;
  if (p == 1) return zeros_like(to_float(x));
  const Tensor kept = generator.bits_like(x) >= static_cast<uint64_t>(p * 0x1p64);
  return astype(where(kept, to_compute_type(x) * (1 / (1 - p)), 0), as_float(x.dtype()));
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, int64_t ignore_index) {
  if (logits.ndim() != 2 || target.shape() != Extents{logits.shape()[0]}) {
    fail(ErrorCode::invalid_argument,
         "cross_entropy: expected [batch, classes] and [batch], found {} and {}",
         shape_text(logits), shape_text(target));
  }
  const Tensor labels = astype(as_index(target), DType::i64);
  const Tensor counts = labels != ignore_index;
  // Taking the class numbers checks their range. A mask then has a parallel gradient, which a
  // gather has not.
  const Tensor classes = flatten(positions(logits, 1));
  const Tensor is_target =
      expand_dims(take(classes, natural_labels(where(counts, labels, 0))), 1) == classes;
  // As in log_softmax, but taken apart, so that the gradient needs no further sum over the classes.
  const Extents row = {1};
  const Tensor wide = where(expand_dims(counts, 1), to_compute_type(logits), 0);
  const Tensor shift = ceil(max(wide, row, true));
  const Tensor picked = sum(where(is_target, wide, 0), row, true);
  const Tensor losses = flatten(log(sum(exp(wide - shift), row, true)) - (picked - shift));
  const Tensor total = sum(where(logical_and(counts, logical_not(losses < 0)), losses, 0));
  return astype(total / astype(count_nonzero(counts), total.dtype()), as_float(logits.dtype()));
}

}  // namespace turnout::nn
