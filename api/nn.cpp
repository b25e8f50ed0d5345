#include "turnout/nn.h"

#include <bit>

#include "api/promotion.h"

namespace turnout::nn {
namespace {

using lazy::operation;

/// The lists of a convolution or a pooling, with one entry a spatial axis.
struct Geometry {
  Extents parameters;
  Shape window;
  Sliding sliding;

  Geometry(std::string_view name, const Tensor& x, const Extents& size, const Extents& stride,
           const Extents& padding, const Extents& dilation) {
    const int64_t axes = x.ndim() - 2;
    if (axes < 1)
      fail(ErrorCode::invalid_argument, "{}: expected [batch, channels, space...], found rank {}",
           name, x.ndim());
    const auto expand = [&](Extents list) {
      if (list.size() == 1) list.resize(axes, list[0]);
      if (std::ssize(list) != axes)
        fail(ErrorCode::invalid_argument, "{}: expected 1 or {} entries in {}", name, axes,
             to_string(to_shape(list)));
      parameters.insert(parameters.end(), list.begin(), list.end());
      return to_shape(list);
    };
    window = expand(size);
    sliding = {expand(stride), expand(dilation), expand(padding), expand(padding)};
  }
};

Tensor pool(std::string_view name, Op combine, const Tensor& x, const Extents& size,
            const Extents& stride, const Extents& padding) {
  const Geometry geometry(name, x, size, stride.empty() ? size : stride, padding, {1});
  return operation(name, geometry.parameters, {x}, [=](GraphBuilder& b, const Values& in) {
    Value y = b.pool(combine, b.move_axis(in[0], 1, -1), geometry.window, geometry.sliding);
    if (combine == Op::add)
      y = b.apply(Op::divide, y, static_cast<double>(element_count(geometry.window).value()));
    return b.move_axis(y, -1, 1);
  });
}

Tensor scaled(const Tensor& x, const std::optional<Tensor>& weight,
              const std::optional<Tensor>& bias) {
  const Tensor product = weight ? x * *weight : x;
  return bias ? product + *bias : product;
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
Tensor gelu(const Tensor& x) { return elementwise(Op::gelu, {to_float(x)}); }

Tensor softmax(const Tensor& x, int64_t axis) {
  return operation("softmax", {axis}, {to_float(x)},
                   [=](GraphBuilder& b, const Values& in) { return b.softmax(in[0], {axis}); });
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  // Shifted first, so that large logits do not swamp the small result. Rounding stops the gradient.
  const Tensor shifted = x - ceil(max(to_float(x), Extents{axis}, true));
  return shifted - log(sum(exp(shifted), Extents{axis}, true));
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps) {
  return scaled(
      operation("layer_norm", {std::bit_cast<int64_t>(eps)}, {to_float(x)},
                [=](GraphBuilder& b, const Values& in) { return b.layer_norm(in[0], {-1}, eps); }),
      weight, bias);
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double eps) {
  const DType dtype = as_float(x.dtype());
  const Tensor wide = astype(x, compute_type(dtype));
  return scaled(astype(wide * rsqrt(mean(square(wide), Extents{-1}, true) + eps), dtype), weight,
                {});
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  return scaled(matmul(x, matrix_transpose(weight)), {}, bias);
}

Tensor embedding(const Tensor& indices, const Tensor& weight) { return take(weight, indices); }

Tensor conv(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
            const Extents& stride, const Extents& padding, const Extents& dilation,
            int64_t groups) {
  Geometry geometry("conv", x, {1}, stride, padding, dilation);
  if (weight.ndim() != x.ndim() || groups < 1 || weight.shape()[0] % groups != 0) {
    fail(ErrorCode::invalid_argument, "conv: weights of {} do not suit an input of {} in {} groups",
         to_string(to_shape(weight.shape())), to_string(to_shape(x.shape())), groups);
  }
  geometry.parameters.insert(geometry.parameters.end(), {groups, bias ? 1 : 0});
  Tensors operands = {x, weight};
  if (bias) operands.push_back(*bias);
  return operation(
      "conv", geometry.parameters, promote(operands, true), [=](GraphBuilder& b, const Values& in) {
        Shape grouped = b.shape(in[1]);
        grouped[0] = floor_divide(grouped[0], groups);
        grouped.insert(grouped.begin(), groups);
        const Value weights = b.move_axis(b.move_axis(b.reshape(in[1], grouped), 2, -1), 1, -1);
        const Value y = b.conv(b.move_axis(in[0], 1, -1), weights, geometry.sliding);
        return b.move_axis(
            in.size() == 3 ? b.apply(Op::add, {y, b.reshape(in[2], {b.shape(y).back()})}) : y, -1,
            1);
      });
}

Tensor max_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("max_pool", Op::maximum, x, kernel_size, stride, padding);
}

Tensor avg_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("avg_pool", Op::add, to_float(x), kernel_size, stride, padding);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target) {
  if (logits.ndim() != 2 || target.shape() != Extents{logits.shape()[0]}) {
    fail(ErrorCode::invalid_argument,
         "cross_entropy: expected [batch, classes] and [batch], found {} and {}",
         to_string(to_shape(logits.shape())), to_string(to_shape(target.shape())));
  }
  // Taking the class numbers checks their range. A mask then has a parallel gradient, which a
  // gather has not.
  const Tensor classes = arange(0, logits.shape()[1]);
  const Tensor is_target = expand_dims(take(classes, target), 1) == classes;
  return -mean(sum(where(is_target, log_softmax(logits), 0), Extents{1}));
}

}  // namespace turnout::nn
