#include "turnout/nn.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/nn/formulas.h"
#include "ops/reductions/reductions.h"
#include "passes/matrices.h"

namespace turnout::nn {
namespace {

using lazy::operation;

void check_channels(std::string_view name, const Tensor& x,
                    std::initializer_list<std::optional<Tensor>> vectors) {
  require(x.ndim() >= 2, "{}: expected [batch, channels, ...], found {}", name, x.shape());
  for (const std::optional<Tensor>& vector : vectors) {
    if (!vector) continue;
    require(vector->shape() == Integers{x.shape()[1]},
            "{}: expected one value for each of {} channels, found {}", name, x.shape()[1],
            vector->shape());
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
  require(approximate == "tanh", "gelu: approximate is 'none' or 'tanh', not '{}'", approximate);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor wide = to_compute_type(x);
  return astype(wide * sigmoid(wide * (square(wide) * (0.044715 * slope) + slope)),
                as_float(x.dtype()));
}

Tensor log_one_plus_exp(const Tensor& x) {
  // Unlike `maximum` and `abs`, a selection keeps every derivative right at 0.
  return relu(x) + log1p(exp(where(x > 0, -x, x)));
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  require(beta != 0 && std::isfinite(beta), "softplus: beta must be finite and not 0, found {}",
          beta);
  const Tensor wide = to_compute_type(x);
  const Tensor steep = wide * beta;
  return astype(where(steep > threshold, wide, log_one_plus_exp(steep) / beta),
                as_float(x.dtype()));
}

Tensor softmax_over(const Tensor& x, const Extents& axes) {
  return operation("softmax", axes, {to_float(x)},
                   [=](GraphBuilder& b, const Values& in) { return b.softmax(in[0], axes); });
}

Tensor log_softmax_over(const Tensor& x, const Extents& axes) {
  return lazy::composite("log_softmax", axes, {x}, [=](const Tensors& in) {
    // Shifted first, so that large logits do not swamp the small result.
    const Tensor wide = to_compute_type(in[0]);
    const Tensor shifted = wide - frozen(reduce(Op::maximum, wide, axes, true));
    return astype(shifted - log_of_shifted_powers(shifted, axes), as_float(in[0].dtype()));
  });
}

Tensor softmax(const Tensor& x, int64_t axis) { return softmax_over(x, {axis}); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return log_softmax_over(x, {axis}); }

Tensor normalized(const Tensor& x, const Extents& axes, double eps) {
  Extents parameters = axes;
  parameters.push_back(std::bit_cast<int64_t>(eps));
  return operation("layer_norm", parameters, {to_float(x)}, [=](GraphBuilder& b, const Values& in) {
    return b.layer_norm(in[0], axes, eps);
  });
}

Tensor normalized_groups(const Tensor& x, const Integer& groups, double eps) {
  return normalized(split_axis(x, 1, groups), axis_range(2, x.ndim() + 1), eps);
}

Tensor inverse_rms(const Tensor& x, const Extents& axes, double eps) {
  return rsqrt(mean(square(x), axes, true) + eps);
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps) {
  return finish_norm(normalized(to_compute_type(x), {-1}, eps), x, weight, bias);
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double eps) {
  const Tensor wide = to_compute_type(x);
  return finish_norm(wide * inverse_rms(wide, {-1}, eps), x, weight, {});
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
  require(x.size() >= 2 * x.shape()[1],
          "batch_norm: training needs more than one value a channel, found {}", x.shape());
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
  require(num_groups < 1 ? Truth(false) : x.shape()[1] % num_groups == 0,
          "group_norm: {} channels do not divide into {} groups", x.shape()[1], num_groups);
  const Tensor standard = reshape_like(normalized_groups(to_compute_type(x), num_groups, eps), x);
  return astype(scaled_by_channel(standard, weight, bias), as_float(x.dtype()));
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  return scaled(matmul(x, matrix_transpose(weight)), {}, bias);
}

Tensor embedding(const Tensor& indices, const Tensor& weight) { return take(weight, indices); }

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  return lazy::composite("rope", {interleaved}, {x, cosines, sines}, [=](const Tensors& in) {
    const Integer& count = in[1].extent(-1);
    const Integer rest = in[0].extent(-1) - count * 2;
    require(rest >= 0, "cannot rotate {} pairs of {} features", count, in[0].extent(-1));
    const int64_t within_pair = interleaved ? -1 : -2;
    const Tensor pairs = unflatten(to_compute_type(narrow(in[0], -1, 0, count * 2)), -1,
                                   interleaved ? Integers{count, 2} : Integers{2, count});
    const auto spread = [&](const Tensor& table) {
      return broadcast_like(expand_dims(astype(table, pairs.dtype()), within_pair), pairs);
    };
    const Tensor signs = astype(count_to(2, interleaved ? 0 : 1) * 2 - 1, pairs.dtype());
    const Tensor partners = flip(pairs, Extents{within_pair}) * signs;
    Tensor turned = astype(merge_axes(pairs * spread(in[1]) + partners * spread(in[2]), -2),
                           as_float(in[0].dtype()));
    if (is_certain(rest == 0)) return turned;
    return reshape_like(concat({turned, narrow(in[0], -1, count * 2, rest)}, -1), in[0]);
  });
}

Tensor rope(const Tensor& x, const Tensor& offset, const RopeOptions& options) {
  require(x.ndim() >= 2, "rope: expected [..., sequence, features], found {}", x.shape());
  const Integer turned = options.dims ? Integer(*options.dims) : x.extent(-1);
  require(both(both(turned >= 2, turned % 2 == 0), turned <= x.extent(-1)),
          "rope: cannot make pairs of {} of the {} features", turned, x.extent(-1));
  require(broadcasts_to(offset, {x.shape().begin(), x.shape().end() - 2}),
          "rope: an offset of {} does not suit the leading axes of {}", offset.shape(), x.shape());
  if (!(options.base > 0))
    fail(ErrorCode::invalid_argument, "rope: the base must be positive, found {}", options.base);
  const auto real = [&](const Tensor& number) {
    return astype(number, compute_type(as_float(x.dtype())));
  };
  const Tensor width = lazy::integer_scalar(turned);
  const Tensor exponents = real(positions(narrow(x, -1, 0, turned / 2), -1) * -2) / real(width);
  const Tensor places = real(positions(x, -2)) + append_axes(real(offset), 2);
  const Tensor angles = places * options.scale * pow(options.base, exponents);
  return rotated(x, cos(angles), sin(angles), options.interleaved);
}

Tensor dropout(const Tensor& x, double p, bool training, const random::Generator& generator) {
  require(p >= 0 && p <= 1, "dropout: p must lie in [0, 1], found {}", p);
  if (!training || p == 0) return x;
  if (p == 1) return zeros_like(to_float(x));
  const Tensor kept = generator.bits_like(x) >= static_cast<uint64_t>(p * 0x1p64);
  return astype(where(kept, to_compute_type(x) * (1 / (1 - p)), 0), as_float(x.dtype()));
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, int64_t ignore_index) {
  require(logits.ndim() != 2 ? Truth(false) : target.shape() == Integers{logits.shape()[0]},
          "cross_entropy: expected [batch, classes] and [batch], found {} and {}", logits.shape(),
          target.shape());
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
