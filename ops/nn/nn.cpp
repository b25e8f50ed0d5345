#include "turnout/nn.h"

#include <bit>
#include <cmath>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/arrays/indexing.h"
#include "ops/nn/formulas.h"
#include "ops/reductions/reductions.h"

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

Tensor scaled_by_channel(const Tensor& x, const std::optional<Tensor>& weight,
                         const std::optional<Tensor>& bias) {
  const Tensor product = weight ? x * along_axis(*weight, 1, x.ndim()) : x;
  return bias ? product + along_axis(*bias, 1, x.ndim()) : product;
}

}  // namespace

Tensor softmax_over(const Tensor& x, const Extents& axes) {
  return operation("softmax", axes, {to_float(x)},
                   [=](GraphBuilder& b, const Values& in) { return b.softmax(in[0], axes); });
}

Tensor log_softmax_over(const Tensor& x, const Extents& axes) {
  return lazy::composite("log_softmax", axes, {to_float(x)}, [=](const Tensors& in) {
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
    return {
        finish((wide - along_axis(*running_mean, 1, x.ndim())) * along_axis(factor, 1, x.ndim())),
        running_mean, running_var};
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
  require(broadcasts_to(offset, {x.shape().begin(), x.shape().end() - 2}),
          "rope: an offset of {} does not suit the leading axes of {}", offset.shape(), x.shape());
  if (options.cos || options.sin) {
    if (!options.cos || !options.sin || options.cos->ndim() != 2 || options.sin->ndim() != 2)
      fail(ErrorCode::invalid_argument, "rope: expected both cos and sin, as [positions, pairs]");
    const Integers& table = options.cos->shape();
    require(both(table[0] == options.sin->extent(0), table[1] == options.sin->extent(1)),
            "rope: cos has the shape {}, and sin {}", table, options.sin->shape());
    if (options.dims || options.scale != 1 || options.base != RopeOptions{}.base)
      fail(ErrorCode::invalid_argument, "rope: tables leave no use for base, scale or dims");
    return with_context("rope", [&] {
      const Tensor places = squeeze(positions(x, -2), {-1}) + append_axes(as_index(offset), 1);
      // A negative position is an error, and must not count from the tables' end.
      const Tensor rows = where(places < 0, places - lazy::integer_scalar(table[0]), places);
      return rotated(to_float(x), take(*options.cos, rows), take(*options.sin, rows),
                     options.interleaved);
    });
  }
  const Integer turned = options.dims ? Integer(*options.dims) : x.extent(-1);
  require(both(both(turned >= 2, turned % 2 == 0), turned <= x.extent(-1)),
          "rope: cannot make pairs of {} of the {} features", turned, x.extent(-1));
  if (!(options.base > 0))
    fail(ErrorCode::invalid_argument, "rope: the base must be positive, found {}", options.base);
  const auto real = [&](const Tensor& number) {
    return astype(number, compute_type(as_float(x.dtype())));
  };
  const Tensor width = lazy::integer_scalar(turned);
  const Tensor exponents = real(positions(narrow(x, -1, 0, turned / 2), -1) * -2) / real(width);
  const Tensor places = real(positions(x, -2)) + append_axes(real(offset), 2);
  const Tensor angles = places * options.scale * pow(options.base, exponents);
  return rotated(to_float(x), cos(angles), sin(angles), options.interleaved);
}

Tensor dropout(const Tensor& x, double p, bool training, const random::Generator& generator) {
  require(p >= 0 && p <= 1, "dropout: p must lie in [0, 1], found {}", p);
  if (!training || p == 0) return x;
  if (p == 1) return zeros_like(to_float(x));
  const Tensor kept = generator.bits_like(x) >= static_cast<uint64_t>(p * 0x1p64);
  return astype(where(kept, to_compute_type(x) * (1 / (1 - p)), 0), as_float(x.dtype()));
}

}  // namespace turnout::nn
