// Normalizations. Half floats are widened, and rounded at the end.
#include "formats/onnx/operators.h"

namespace turnout::onnx {
namespace {

/// `x` in the type that `stash_type` asks for, or in a wider one.
Tensor stashed(const Tensor& x, Call& call) {
  const DType stash = to_dtype(call.integer("stash_type", 1));
  expect(is_float(stash), "stash_type must be a floating-point type, found {}", stash);
  return stash == DType::f64 ? astype(x, stash) : widen(x);
}

/// An input with an element for each place of the second axis of `x`, in its type.
Tensor per_channel(const Tensor& x, Call& call, std::size_t index) {
  const Tensor vector =
      with_shape(call.tensor(index), {x.extent(1)}, fmt::format("input {}", index));
  return along_axis(astype(vector, x.dtype()), 1, x.ndim());
}

Tensor scaled_and_shifted(const Tensor& x, Call& call) {
  return (x * per_channel(x, call, 1)) + per_channel(x, call, 2);
}

Tensor batch_normalization(Call& call) {
  const Tensor given = call.tensor_of_least_rank(0, 1);
  Tensor x = given.ndim() == 1 ? expand_dims(widen(given), 1) : widen(given);
  // Without `spatial`, each element of a sample is a channel.
  const Shape shape = x.shape();
  if (!call.flag("spatial", true))
    x = reshape(x, {shape[0], element_count(std::span(shape).subspan(1))});
  const auto parameter = [&](std::size_t index) {
    return astype(reshape(call.tensor(index), {x.extent(1)}), x.dtype());
  };
  Tensor mean = parameter(3);
  Tensor variance = parameter(4);
  const double momentum = call.real("momentum", 0.9F);
  // Before opset 14, asking for the statistics is what selects training.
  if (call.flag("training_mode") || (call.opset() < 14 && call.output_count() > 1)) {
    Extents axes = axis_range(1, x.ndim());
    axes[0] = 0;
    const auto update = [&](Tensor& statistic, const Tensor& of_batch, std::size_t output) {
      const Tensor like = call.tensor(output + 2);
      const Tensor current = reshape(of_batch, {x.extent(1)});
      const Tensor running = (statistic * momentum) + (current * (1 - momentum));
      call.set_output(output, astype(reshape(running, like.shape()), like.dtype()));
      statistic = current;
    };
    update(mean, turnout::mean(x, axes, true), 1);
    update(variance, var(x, axes, 0, true), 2);
  }
  const Tensor scale = parameter(1) / sqrt(variance + call.real("epsilon", 1e-5F));
  const Tensor shift = parameter(2) - (mean * scale);
  const auto spread = [&](const Tensor& vector) { return along_axis(vector, 1, x.ndim()); };
  return astype(reshape((x * spread(scale)) + spread(shift), given.shape()), given.dtype());
}

Tensor instance_normalization(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 3);
  const Tensor normal =
      nn::normalized(widen(x), axis_range(2, x.ndim()), call.real("epsilon", 1e-5F));
  return astype(scaled_and_shifted(normal, call), x.dtype());
}

Tensor group_normalization(Call& call) {
  const Tensor x = call.tensor_of_least_rank(0, 2);
  const Tensor normal = nn::normalized_groups(stashed(x, call), call.positive_integer("num_groups"),
                                              call.real("epsilon", 1e-5F));
  // Before opset 21, a whole group shares its scale and bias.
  const Tensor y =
      scaled_and_shifted(call.opset() < 21 ? normal : reshape(normal, x.shape()), call);
  return astype(reshape(y, x.shape()), x.dtype());
}

Extents trailing_axes(const Tensor& x, Call& call) {
  return axis_range(normalize_axis(call.integer("axis", -1), x.ndim()), x.ndim());
}

/// Layer normalization with the scale at input `scale`, and perhaps a bias after it.
Tensor layer_normalized(const Tensor& x, const Extents& axes, double epsilon, Call& call,
                        std::size_t scale) {
  const auto parameter = [&](std::size_t index) {
    return broadcast_to(astype(call.tensor(index), x.dtype()), x.shape());
  };
  const Tensor y = nn::normalized(x, axes, epsilon) * parameter(scale);
  return call.has_input(scale + 1) ? y + parameter(scale + 1) : y;
}

Tensor layer_normalization(Call& call) {
  const Tensor x = call.tensor(0);
  const Extents axes = trailing_axes(x, call);
  const double epsilon = call.real("epsilon", 1e-5F);
  const Tensor wide = stashed(x, call);
  const DType stash = to_dtype(call.integer("stash_type", 1));
  if (call.wants(1)) call.set_output(1, astype(mean(wide, axes, true), stash));
  if (call.wants(2)) call.set_output(2, astype(rsqrt(var(wide, axes, 0, true) + epsilon), stash));
  return astype(layer_normalized(wide, axes, epsilon, call, 1), x.dtype());
}

/// `x` over its root mean square, times `scale`, in the type of that.
Tensor rms_normalized(const Tensor& x, const Tensor& inverse, const Tensor& scale) {
  return astype(x * inverse * broadcast_to(astype(scale, x.dtype()), x.shape()), scale.dtype());
}

Tensor rms_normalization(Call& call) {
  const Tensor x = stashed(call.tensor(0), call);
  const Tensor inverse = nn::inverse_rms(x, trailing_axes(x, call), call.real("epsilon", 1e-5F));
  if (call.wants(1)) call.set_output(1, astype(inverse, to_dtype(call.integer("stash_type", 1))));
  return rms_normalized(x, inverse, call.tensor(1));
}

/// The input, the skipped one and the bias at `bias`. Their sum is also the fourth output.
Tensor residual_sum(Call& call, std::size_t bias) {
  const Tensor x = call.tensor(0);
  Tensor sum = widen(x);
  for (const std::size_t index : {bias, std::size_t{1}}) {
    if (index == 1 || call.has_input(index))
      sum = sum + broadcast_to(widen(call.tensor(index)), x.shape());
  }
  call.set_output(3, astype(sum, x.dtype()));
  return sum;
}

Tensor skip_layer_normalization(Call& call) {
  const Tensor sum = residual_sum(call, 4);
  return astype(layer_normalized(sum, {-1}, call.real("epsilon", 1e-12F), call, 2),
                call.tensor(0).dtype());
}

Tensor skip_rms_normalization(Call& call) {
  const Tensor sum = residual_sum(call, 3);
  return rms_normalized(sum, nn::inverse_rms(sum, {-1}, call.real("epsilon", 1e-12F)),
                        call.tensor(2));
}

Tensor embed_layer_normalization(Call& call) {
  const Tensor words = call.tensor(0, 2);
  const auto embedded = [&](std::size_t table, const Tensor& ids) {
    return widen(take(call.tensor(table, 2), ids));
  };
  Tensor sum = embedded(2, words);
  const auto add = [&](const Tensor& more) { sum = sum + broadcast_to(more, sum.shape()); };
  add(embedded(3, call.optional(8).value_or(count_to(words.extent(1)))));
  if (call.has_input(1)) add(embedded(4, call.tensor(1)));

  call.ignore("mask_index_type");
  const Tensor mask = call.optional(7).value_or(astype(0, words.dtype()));
  const Tensor is_token = equal(broadcast_to(mask, words.shape()), 1);
  call.set_output(1, reduce(Op::add, astype(is_token, DType::i32), {1}));
  const DType dtype = call.tensor(2).dtype();
  call.set_output(2, astype(sum, dtype));
  return astype(layer_normalized(sum, {-1}, call.real("epsilon", 1e-12F), call, 5), dtype);
}

Tensor lp_normalization(Call& call) {
  const Tensor x = widen(call.tensor(0));
  const Extents axes = {call.integer("axis", -1)};
  const int64_t order = call.integer("p", 2);
  expect(order == 1 || order == 2, "p is {}, expected 1 or 2", order);
  const Tensor norm =
      order == 1 ? reduce(Op::add, abs(x), axes, true) : sqrt(reduce(Op::add, x * x, axes, true));
  return astype(where(equal(norm, 0), 0, x / norm), call.tensor(0).dtype());
}

Tensor mean_variance_normalization(Call& call) {
  const Tensor x = widen(call.tensor(0));
  Extents axes = call.integers("axes", Extents{0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x.ndim());
  const Tensor deviation = sqrt(var(x, axes, 0, true)) + call.real("epsilon", 1e-9F);
  return astype((x - mean(x, axes, true)) / deviation, call.tensor(0).dtype());
}

Tensor local_response_normalization(Call& call) {
  const Tensor x = widen(call.tensor_of_least_rank(0, 2));
  const int64_t size = call.positive_integer("size");
  const Tensor channels = moveaxis(pad_axis(x, 1, (size - 1) / 2, size / 2), 1, -1);
  const Tensor near = moveaxis(nn::sliding_windows(channels, {size}, {1}, {1}), -2, 1);
  const Tensor squares = reduce(Op::add, near * near, {-1});
  const double weight = call.real("alpha", 1e-4F) / static_cast<double>(size);
  const Tensor base = (squares * weight) + call.real("bias", 1.0F);
  return astype(x / pow(base, call.real("beta", 0.75F)), call.tensor(0).dtype());
}

const Family family{
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {"LRN", local_response_normalization},
    {"LayerNormalization", layer_normalization},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"RMSNormalization", rms_normalization},
    {"SimplifiedLayerNormalization", rms_normalization},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
    {"com.microsoft.SkipLayerNormalization", skip_layer_normalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_normalization},
};

}  // namespace

}  // namespace turnout::onnx
