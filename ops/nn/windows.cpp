// Convolution and pooling. The IR has the channels last.
#include <algorithm>

#include "ops/arrays/axes.h"
#include "passes/transforms/derivatives.h"
#include "turnout/nn.h"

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
    const Value images = b.move_axis(in[0], 1, -1);
    Value y = b.pool(combine, combine == Op::add ? b.widen(images) : images, geometry.window,
                     geometry.sliding);
    if (combine == Op::add)
      y = b.apply(Op::divide, y, static_cast<double>(element_count(geometry.window).value()));
    return b.move_axis(b.narrow(y, b.dtype(images)), -1, 1);
  });
}

/// [outputs, inputs, window...] as the IR's [groups, window..., inputs, outputs].
Value grouped(GraphBuilder& b, Value weights, int64_t groups) {
  Shape shape = b.shape(weights);
  shape[0] = floor_divide(shape[0], groups);
  shape.insert(shape.begin(), groups);
  return b.move_axis(b.move_axis(b.reshape(weights, shape), 2, -1), 1, -1);
}

/// `build` takes the images and the weights in the IR's layouts.
template <typename Build>
Tensor convolution(std::string_view name, const Tensor& x, const Tensor& weight,
                   const std::optional<Tensor>& bias, Extents parameters, int64_t groups,
                   const Build& build) {
  if (weight.ndim() != x.ndim() || groups < 1 || weight.shape()[0] % groups != 0) {
    fail(ErrorCode::invalid_argument, "{}: weights of {} do not suit an input of {} in {} groups",
         name, shape_text(weight), shape_text(x), groups);
  }
  parameters.insert(parameters.end(), {groups, bias ? 1 : 0});
  Tensors operands = {x, weight};
  if (bias) operands.push_back(*bias);
  return operation(name, parameters, promote(operands, true),
                   [=](GraphBuilder& b, const Values& in) {
                     const Value weights = grouped(b, in[1], groups);
                     Value y = build(b, b.move_axis(in[0], 1, -1), weights);
                     if (in.size() == 3)
                       y = b.apply(Op::add, {y, b.reshape(in[2], {b.shape(y).back()})});
                     return b.move_axis(y, -1, 1);
                   });
}

Tensor with_dimensions(std::string_view name, const Tensor& x, int64_t dimensions) {
  if (x.ndim() != dimensions + 2) {
    fail(ErrorCode::invalid_argument, "{}{}d: the input has {} dimensions, not {}", name,
         dimensions, x.ndim(), dimensions + 2);
  }
  return x;
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
            const Extents& stride, const Extents& padding, const Extents& dilation,
            int64_t groups) {
  const Geometry geometry("conv", x, {1}, stride, padding, dilation);
  return convolution("conv", x, weight, bias, geometry.parameters, groups,
                     [=](GraphBuilder& b, Value images, Value weights) {
                       return b.conv(images, weights, geometry.sliding);
                     });
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                      const Extents& stride, const Extents& padding, const Extents& output_padding,
                      int64_t groups, const Extents& dilation) {
  constexpr std::string_view name = "conv_transpose";
  const Geometry geometry(name, x, output_padding, stride, padding, dilation);
  const Shape extra = geometry.window;
  const Sliding sliding = geometry.sliding;
  for (std::size_t i = 0; i < extra.size(); ++i) {
    if (extra[i].value() >= 0 &&
        extra[i].value() < max(sliding.strides[i], sliding.dilations[i]).value())
      continue;
    fail(ErrorCode::invalid_argument,
         "{}: an output padding of {} must be below the stride or the dilation, and not negative",
         name, extra[i]);
  }
  if (weight.ndim() == x.ndim() && weight.shape()[0] != x.shape()[1]) {
    fail(ErrorCode::invalid_argument, "{}: weights of {} do not suit {} input channels", name,
         shape_text(weight), x.shape()[1]);
  }
  // This is the transpose of the convolution that takes the result's shape to that of `x`.
  const auto build = [=](GraphBuilder& b, Value images, Value weights) {
    const Shape filter = b.shape(weights);
    Shape shape = b.shape(images);
    for (std::size_t i = 0; i < extra.size(); ++i) {
      shape[i + 1] = (shape[i + 1] - 1) * sliding.strides[i] - sliding.before[i] * 2 +
                     (filter[i + 1] - 1) * sliding.dilations[i] + extra[i] + 1;
      const Size& size = shape[i + 1];
      b.graph().require({min(size - 1, 0), "the padding leaves a size of {}", {size}});
    }
    shape.back() = filter.front() * filter[filter.size() - 2];
    const Value forward = b.conv(b.full({b.dtype(images), shape}, 0), weights, sliding);
    return transpose(b, Node(b.graph().node(forward)), 0, images);
  };
  return convolution(name, x, weight, bias, geometry.parameters, groups, build);
}

Tensor max_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("max_pool", Op::maximum, x, kernel_size, stride, padding);
}

Tensor avg_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("avg_pool", Op::add, to_float(x), kernel_size, stride, padding);
}

#define TURNOUT_DEFINE(n)                                                                         \
  Tensor conv##n##d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,     \
                    const Extents& stride, const Extents& padding, const Extents& dilation,       \
                    int64_t groups) {                                                             \
    return conv(with_dimensions("conv", x, n), weight, bias, stride, padding, dilation, groups);  \
  }                                                                                               \
  Tensor conv_transpose##n##d(const Tensor& x, const Tensor& weight,                              \
                              const std::optional<Tensor>& bias, const Extents& stride,           \
                              const Extents& padding, const Extents& output_padding,              \
                              int64_t groups, const Extents& dilation) {                          \
    return conv_transpose(with_dimensions("conv_transpose", x, n), weight, bias, stride, padding, \
                          output_padding, groups, dilation);                                      \
  }                                                                                               \
  Tensor max_pool##n##d(const Tensor& x, const Extents& kernel_size, const Extents& stride,       \
                        const Extents& padding) {                                                 \
    return max_pool(with_dimensions("max_pool", x, n), kernel_size, stride, padding);             \
  }                                                                                               \
  Tensor avg_pool##n##d(const Tensor& x, const Extents& kernel_size, const Extents& stride,       \
                        const Extents& padding) {                                                 \
    return avg_pool(with_dimensions("avg_pool", x, n), kernel_size, stride, padding);             \
  }
TURNOUT_DEFINE(1)
TURNOUT_DEFINE(2)
TURNOUT_DEFINE(3)
#undef TURNOUT_DEFINE

}  // namespace turnout::nn
