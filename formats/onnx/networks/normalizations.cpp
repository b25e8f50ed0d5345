// Normalizations. Half floats are widened, and rounded at the end.
#include <array>

#include "formats/onnx/term.h"

namespace turnout::onnx {
namespace {

Term standardized(const Term& x, const Extents& axes, double epsilon) {
  return x.like(x.builder().layer_norm(x, axes, epsilon));
}

Term variance_of(const Term& x, const Extents& axes) {
  const Term centred = x - x.mean(axes);
  return (centred * centred).mean(axes);
}

Term inverse_root(const Term& square, double epsilon) {
  return 1 / (square + epsilon).map(Op::sqrt);
}

/// `x` in the type that `stash_type` asks for, or in a wider one.
Term stashed(const Term& x, Call& call) {
  const DType stash = to_dtype(call.integer("stash_type", 1));
  expect(is_float(stash), "stash_type must be a floating-point type, found {}", stash);
  return stash == DType::f64 ? x.cast(stash) : x.widened();
}

/// An input with an element for each place of the second axis of `x`, in its type.
Term per_channel(const Term& x, Call& call, std::size_t index) {
  const Term vector =
      x.like(call.input(index)).checked({x.extent(1)}, fmt::format("input {}", index));
  return x.like(along_axis(x.builder(), vector.cast(x.dtype()), 1, x.rank()));
}

Term scaled_and_shifted(const Term& x, Call& call) {
  return (x * per_channel(x, call, 1)) + per_channel(x, call, 2);
}

Value batch_normalization(GraphBuilder& builder, Call& call) {
  const Term given(builder, call.input_of_rank(0, 1));
  Term x = given.rank() == 1 ? given.widened().unsqueeze(1) : given.widened();
  // Without `spatial`, each element of a sample is a channel.
  const Shape shape = x.shape();
  if (!call.flag("spatial", true))
    x = x.reshape({shape[0], element_count(std::span(shape).subspan(1))});
  const auto parameter = [&](std::size_t index) {
    return input_term(builder, call, index).reshape({x.extent(1)}).cast(x.dtype());
  };
  Term mean = parameter(3);
  Term variance = parameter(4);
  const double momentum = call.real("momentum", 0.9F);
  // Before opset 14, asking for the statistics is what selects training.
  if (call.flag("training_mode") || (call.opset() < 14 && call.output_count() > 1)) {
    Extents axes = axis_range(1, x.rank());
    axes[0] = 0;
    const auto update = [&](Term& statistic, const Term& of_batch, std::size_t output) {
      const Term like = input_term(builder, call, output + 2);
      const Term current = of_batch.reshape({x.extent(1)});
      const Term running = (statistic * momentum) + (current * (1 - momentum));
      call.set_output(output, running.reshape(like.shape()).cast(like.dtype()));
      statistic = current;
    };
    update(mean, x.mean(axes), 1);
    update(variance, variance_of(x, axes), 2);
  }
  const Term scale = parameter(1) / (variance + call.real("epsilon", 1e-5F)).map(Op::sqrt);
  const Term shift = parameter(2) - (mean * scale);
  const auto spread = [&](const Term& vector) {
    return x.like(along_axis(builder, vector, 1, x.rank()));
  };
  return ((x * spread(scale)) + spread(shift)).reshape(given.shape()).cast(given.dtype());
}

Value instance_normalization(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 3));
  const Term normal =
      standardized(x.widened(), axis_range(2, x.rank()), call.real("epsilon", 1e-5F));
  return scaled_and_shifted(normal, call).cast(x.dtype());
}

Value group_normalization(GraphBuilder& builder, Call& call) {
  const Term x(builder, call.input_of_rank(0, 2));
  const Term grouped = stashed(x, call).split_axis(1, positive_integer(call, "num_groups"));
  const Term normal =
      standardized(grouped, axis_range(2, grouped.rank()), call.real("epsilon", 1e-5F));
  // Before opset 21, a whole group shares its scale and bias.
  const Term y = scaled_and_shifted(call.opset() < 21 ? normal : normal.reshape(x.shape()), call);
  return y.reshape(x.shape()).cast(x.dtype());
}

Extents trailing_axes(const Term& x, Call& call) {
  return axis_range(normalize_axis(call.integer("axis", -1), x.rank()), x.rank());
}

/// Layer normalization with the scale at input `scale`, and perhaps a bias after it.
Term layer_normalized(const Term& x, const Extents& axes, double epsilon, Call& call,
                      std::size_t scale) {
  const auto parameter = [&](std::size_t index) {
    return x.like(call.input(index)).cast(x.dtype()).broadcast_to(x.shape());
  };
  const Term y = standardized(x, axes, epsilon) * parameter(scale);
  return call.has_input(scale + 1) ? y + parameter(scale + 1) : y;
}

Value layer_normalization(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0);
  const Extents axes = trailing_axes(x, call);
  const double epsilon = call.real("epsilon", 1e-5F);
  const Term wide = stashed(x, call);
  const DType stash = to_dtype(call.integer("stash_type", 1));
  if (call.wants(1)) call.set_output(1, wide.mean(axes).cast(stash));
  if (call.wants(2)) call.set_output(2, inverse_root(variance_of(wide, axes), epsilon).cast(stash));
  return layer_normalized(wide, axes, epsilon, call, 1).cast(x.dtype());
}

/// `x` over its root mean square, times `scale`, in the type of that.
Term rms_normalized(const Term& x, const Term& inverse, const Term& scale) {
  return (x * inverse * scale.cast(x.dtype()).broadcast_to(x.shape())).cast(scale.dtype());
}

Value rms_normalization(GraphBuilder& builder, Call& call) {
  const Term x = stashed(input_term(builder, call, 0), call);
  const Term inverse =
      inverse_root((x * x).mean(trailing_axes(x, call)), call.real("epsilon", 1e-5F));
  if (call.wants(1)) call.set_output(1, inverse.cast(to_dtype(call.integer("stash_type", 1))));
  return rms_normalized(x, inverse, input_term(builder, call, 1));
}

/// The input, the skipped one and the bias at `bias`. Their sum is also the fourth output.
Term residual_sum(GraphBuilder& builder, Call& call, std::size_t bias) {
  const Term x = input_term(builder, call, 0);
  Term sum = x.widened();
  for (const std::size_t index : {bias, std::size_t{1}}) {
    if (index == 1 || call.has_input(index))
      sum = sum + input_term(builder, call, index).widened().broadcast_to(x.shape());
  }
  call.set_output(3, sum.cast(x.dtype()));
  return sum;
}

Value skip_layer_normalization(GraphBuilder& builder, Call& call) {
  const Term sum = residual_sum(builder, call, 4);
  return layer_normalized(sum, {-1}, call.real("epsilon", 1e-12F), call, 2)
      .cast(builder.dtype(call.input(0)));
}

Value skip_rms_normalization(GraphBuilder& builder, Call& call) {
  const Term sum = residual_sum(builder, call, 3);
  return rms_normalized(sum, inverse_root((sum * sum).mean({-1}), call.real("epsilon", 1e-12F)),
                        input_term(builder, call, 2));
}

Value embed_layer_normalization(GraphBuilder& builder, Call& call) {
  const Term words = input_term(builder, call, 0).of_rank(2, "input_ids");
  const auto embedded = [&](std::size_t table, const Term& ids) {
    return input_term(builder, call, table).of_rank(2, "an embedding").rows(ids).widened();
  };
  Term sum = embedded(2, words);
  const auto add = [&](const Term& more) { sum = sum + more.broadcast_to(sum.shape()); };
  add(embedded(3, optional_term(builder, call, 8).value_or(Term::iota(builder, words.extent(1)))));
  if (call.has_input(1)) add(embedded(4, input_term(builder, call, 1)));

  call.ignore("mask_index_type");
  const Term mask = optional_term(builder, call, 7).value_or(words.like(0));
  const Term is_token = mask.broadcast_to(words.shape()).equals(1);
  call.set_output(1, is_token.cast(DType::i32).reduce_away(Op::add, {1}));
  const DType dtype = builder.dtype(call.input(2));
  call.set_output(2, sum.cast(dtype));
  return layer_normalized(sum, {-1}, call.real("epsilon", 1e-12F), call, 5).cast(dtype);
}

Value lp_normalization(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0).widened();
  const Extents axes = {call.integer("axis", -1)};
  const int64_t order = call.integer("p", 2);
  expect(order == 1 || order == 2, "p is {}, expected 1 or 2", order);
  const Term norm = order == 1 ? x.map(Op::abs).reduce(Op::add, axes)
                               : (x * x).reduce(Op::add, axes).map(Op::sqrt);
  return choose(norm.equals(0), 0, x / norm).cast(builder.dtype(call.input(0)));
}

Value mean_variance_normalization(GraphBuilder& builder, Call& call) {
  const Term x = input_term(builder, call, 0).widened();
  Extents axes = call.integers("axes", Extents{0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Term deviation = variance_of(x, axes).map(Op::sqrt) + call.real("epsilon", 1e-9F);
  return ((x - x.mean(axes)) / deviation).cast(builder.dtype(call.input(0)));
}

Value local_response_normalization(GraphBuilder& builder, Call& call) {
  const Term x = Term(builder, call.input_of_rank(0, 2)).widened();
  const int64_t size = positive_integer(call, "size");
  const op::Window window{{1}, {size}, {1}, {1}};
  const Term near = x.like(builder.add(Op::window, {x.pad(1, (size - 1) / 2, size / 2)}, window));
  const Term squares = (near * near).reduce_away(Op::add, {-1});
  const double weight = call.real("alpha", 1e-4F) / static_cast<double>(size);
  const Term base = (squares * weight) + call.real("bias", 1.0F);
  return (x / base.map(Op::pow, call.real("beta", 0.75F))).cast(builder.dtype(call.input(0)));
}

constexpr auto operators = std::to_array<Operator>({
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
});

}  // namespace

std::span<const Operator> normalization_operators() { return operators; }

}  // namespace turnout::onnx
