// Dense layers, normalizations and dropout.
#include <array>
#include <cmath>

#include "formats/onnx/operators.h"
#include "ir/constants.h"

namespace turnout::onnx {
namespace {

Value matmul(GraphBuilder& builder, Call& call) {
  return builder.matmul(call.input(0), call.input(1));
}

Value scaled(GraphBuilder& builder, Value x, double factor) {
  if (factor == 1) return x;
  if (!is_float(builder.dtype(x)) && factor != std::trunc(factor)) {
    fail(ErrorCode::unsupported, "integers cannot be scaled by {}", factor);
  }
  return builder.apply(Op::multiply, x, factor);
}

Value gemm(GraphBuilder& builder, Call& call) {
  const auto operand = [&](std::size_t index, std::string_view transposed, bool any_rank) {
    const Value x = call.input(index);
    expect(any_rank || builder.rank(x) == 2, "expected a matrix, found {}",
           to_string(builder.shape(x)));
    return call.flag(transposed) && builder.rank(x) >= 2 ? builder.move_axis(x, -1, -2) : x;
  };
  const Value a = operand(0, "transA", call.opset() >= 29);
  const Value b = operand(1, "transB", false);
  const Value product = scaled(builder, builder.matmul(a, b), call.real("alpha", 1.0F));
  const double beta = call.real("beta", 1.0F);
  if (!call.has_input(2)) return product;
  const Value addend = call.input(2);
  if (beta == 0) return product;  // as in BLAS, a NaN in the addend then has no effect
  return builder.apply(Op::add, {product, builder.broadcast_to(scaled(builder, addend, beta),
                                                               builder.shape(product))});
}

Value batch_normalization(GraphBuilder& builder, Call& call) {
  // Before opset 14, asking for the statistics is what selects training.
  if (call.flag("training_mode") || (call.opset() < 14 && call.output_count() > 1)) {
    fail(ErrorCode::unsupported, "training mode is not supported");
  }
  if (!call.flag("spatial", true)) fail(ErrorCode::unsupported, "spatial=0 is not supported");
  call.ignore("momentum");
  const Value x = call.input_of_rank(0, 2);
  const DType dtype = builder.dtype(x);
  const auto parameter = [&](std::size_t index) {
    return builder.cast(builder.reshape(call.input(index), {builder.shape(x)[1]}),
                        compute_type(dtype));
  };
  const Value variance = builder.apply(Op::add, parameter(4), call.real("epsilon", 1e-5F));
  const Value deviation = builder.apply(Op::sqrt, {variance});
  const Value scale = builder.apply(Op::divide, {parameter(1), deviation});
  const Value scaled_mean = builder.apply(Op::multiply, {parameter(3), scale});
  const Value shift = builder.apply(Op::subtract, {parameter(2), scaled_mean});
  const auto per_channel = [&](Op op, Value value, Value vector) {
    return builder.apply(op, {value, along_axis(builder, vector, 1, builder.rank(x))});
  };
  return builder.cast(
      per_channel(Op::add, per_channel(Op::multiply, widen(builder, x), scale), shift), dtype);
}

void set_statistics(GraphBuilder& builder, Call& call, const Extents& axes, double epsilon,
                    DType dtype) {
  const Value x = widen(builder, call.input(0));
  const Value mean = builder.mean(x, axes);
  if (call.wants(1)) call.set_output(1, builder.cast(mean, dtype));
  if (!call.wants(2)) return;
  const Value centred = builder.apply(Op::subtract, {x, mean});
  const Value variance = builder.mean(builder.apply(Op::multiply, {centred, centred}), axes);
  const Value deviation = builder.apply(Op::sqrt, {builder.apply(Op::add, variance, epsilon)});
  const Value one = builder.scalar(builder.dtype(x), 1);
  call.set_output(2, builder.cast(builder.apply(Op::divide, {one, deviation}), dtype));
}

Value layer_normalization(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  const Shape shape = builder.shape(x);
  const int64_t rank = builder.rank(x);
  const Extents axes = axis_range(normalize_axis(call.integer("axis", -1), rank), rank);
  const double epsilon = call.real("epsilon", 1e-5F);
  const DType stash = to_dtype(call.integer("stash_type", 1));
  if (stash != DType::f32 && stash != builder.dtype(x)) {
    fail(ErrorCode::unsupported, "stash_type {} is not supported for {}", stash, builder.dtype(x));
  }
  if (call.wants(1) || call.wants(2)) set_statistics(builder, call, axes, epsilon, stash);
  const Value normal = builder.layer_norm(x, axes, epsilon);
  const Value y = builder.apply(Op::multiply, {normal, builder.broadcast_to(call.input(1), shape)});
  if (!call.has_input(2)) return y;
  return builder.apply(Op::add, {y, builder.broadcast_to(call.input(2), shape)});
}

Value dropout(GraphBuilder& builder, Call& call) {
  const Value x = call.input(0);
  call.ignore("ratio");
  call.ignore("seed");
  if (call.has_input(1)) call.input(1);  // the ratio, which only training uses
  if (call.has_input(2)) {
    const std::optional<Array> training = splat(builder.graph(), call.input(2));
    if (!training || training->real(0) != 0) {
      fail(ErrorCode::unsupported, "training_mode must be the constant false");
    }
  }
  if (call.wants(1)) {
    const Value kept = builder.scalar(call.opset() < 10 ? builder.dtype(x) : DType::boolean, 1);
    call.set_output(1, builder.broadcast_to(kept, builder.shape(x)));
  }
  return x;
}

constexpr auto operators = std::to_array<Operator>({
    {"BatchNormalization", batch_normalization},
    {"Dropout", dropout},
    {"Gemm", gemm},
    {"LayerNormalization", layer_normalization},
    {"MatMul", matmul},
});

}  // namespace

std::span<const Operator> layer_operators() { return operators; }

}  // namespace turnout::onnx
