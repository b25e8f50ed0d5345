// Convolution and pooling. The IR has the channels last.
#include <algorithm>
#include <ranges>

#include "lazy/building.h"
#include "ops/arrays/axes.h"
#include "ops/nn/formulas.h"
#include "passes/transforms/transposed_convolution.h"
#include "turnout/complex.h"
#include "turnout/nn.h"

namespace turnout::nn {
namespace {

using lazy::operation;

/// One entry for each spatial axis.
Shape per_axis(const Tensor& x, Extents list) {
  const int64_t axes = x.ndim() - 2;
  require(axes >= 1, "expected [batch, channels, space...], found rank {}", x.ndim());
  if (list.size() == 1) list.resize(axes, list[0]);
  require(std::ssize(list) == axes, "expected 1 or {} entries in {}", axes, list);
  return to_shape(list);
}

Sliding sliding_of(const Tensor& x, const Extents& stride, const Extents& padding,
                   const Extents& dilation) {
  return {per_axis(x, stride), per_axis(x, dilation), per_axis(x, padding), per_axis(x, padding)};
}

/// Records an operation with a window. Kernels are tuned to the `lists`, so those that are numbers
/// belong to its recipe. `build` gets them back.
template <typename Build>
Tensor with_lists(std::string_view name, Extents parameters, Tensors operands,
                  const std::vector<Shape>& lists, const Build& build) {
  Shape open;
  for (const Shape& list : lists) {
    parameters.push_back(std::ssize(list));
    for (const Size& size : list) {
      parameters.push_back(size.is_constant() ? size.value() : INT64_MIN);
      if (!size.is_constant()) open.push_back(size);
    }
  }
  return operation(name, parameters, std::move(operands), std::move(open),
                   [=](GraphBuilder& b, const Values& in, lazy::Sizes given) {
                     std::vector<Shape> own = lists;
                     auto next = given.begin();
                     for (Size& size : std::views::join(own))
                       size = size.is_constant() ? size : *next++;
                     return build(b, in, own);
                   });
}

/// The lists of a public function in a row, as the parameters of its recipe.
Extents joined(std::initializer_list<const Extents*> lists, int64_t groups = 1) {
  Extents all = {groups};
  for (const Extents* list : lists) {
    all.push_back(std::ssize(*list));
    all.insert(all.end(), list->begin(), list->end());
  }
  return all;
}

Tensor pool(std::string_view name, Op combine, const Tensor& x, const Extents& size,
            const Extents& stride, const Extents& padding) {
  return lazy::composite(
      name, joined({&size, &stride, &padding}), {combine == Op::add ? to_float(x) : x},
      [=](const Tensors& in) {
        const Shape window = per_axis(in[0], size);
        const Sliding sliding = sliding_of(in[0], stride.empty() ? size : stride, padding, {1});
        if (combine == Op::maximum) return moveaxis(pooled(combine, in[0], window, sliding), -1, 1);
        const Tensor means =
            pooled(combine, to_compute_type(in[0]), window, sliding) / element_count(window);
        return moveaxis(narrowed(means, as_float(in[0].dtype())), -1, 1);
      });
}

/// [outputs, inputs, window...] as the IR's [groups, window..., inputs, outputs].
Value grouped(GraphBuilder& b, Value weights, int64_t groups) {
  Shape shape = b.shape(weights);
  shape[0] = floor_divide(shape[0], groups);
  shape.insert(shape.begin(), groups);
  Extents order = axis_range(3, std::ssize(shape));
  order.insert(order.begin(), 0);
  order.insert(order.end(), {2, 1});
  return b.permute(b.reshape(weights, shape), order);
}

void check_weights(const Tensor& x, const Tensor& weights, int64_t groups) {
  require(
      weights.ndim() != x.ndim() || groups < 1 ? Truth(false) : weights.shape()[0] % groups == 0,
      "weights of {} do not suit an input of {} in {} groups", weights.shape(), x.shape(), groups);
}

Tensors promoted(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  return promote(bias ? Tensors{x, weight, *bias} : Tensors{x, weight}, true);
}

/// `formula` of real operands, or else of the parts of complex ones. It is linear in each of the
/// first two, and adds the third.
Tensor by_parts(std::string_view name, const Extents& parameters, const Tensors& operands,
                const auto& formula) {
  if (!is_complex(operands[0].dtype())) return lazy::composite(name, parameters, operands, formula);
  using Part = Tensor (*)(const Tensor&);
  const auto of = [&](Part x, Part weight, Part bias = nullptr) {
    Tensors parts = {x(operands[0]), weight(operands[1])};
    if (bias && operands.size() == 3) parts.push_back(bias(operands[2]));
    return lazy::composite(name, parameters, std::move(parts), formula);
  };
  return complex(of(real, real, real) - of(imag, imag), of(real, imag, imag) + of(imag, real));
}

Tensor with_dimensions(std::string_view name, const Tensor& x, int64_t dimensions) {
  require(x.ndim() == dimensions + 2, "{}{}d: the input has {} dimensions, not {}", name,
          dimensions, x.ndim(), dimensions + 2);
  return x;
}

}  // namespace

Tensor convolved(const Tensor& images, const Tensor& weights, const Sliding& sliding,
                 int64_t groups) {
  check_weights(images, weights, groups);
  return with_lists("conv", {groups}, {images, weights},
                    {sliding.strides, sliding.dilations, sliding.before, sliding.after},
                    [=](GraphBuilder& b, const Values& in, const std::vector<Shape>& lists) {
                      const Sliding own{lists[0], lists[1], lists[2], lists[3]};
                      const Value filter = grouped(b, in[1], groups);
                      const Value x = b.move_axis(in[0], 1, -1);
                      return is_inexact(b.dtype(x)) ? b.conv(x, filter, own)
                                                    : b.integer_conv(x, filter, own);
                    });
}

Tensor transposed_convolution(const Tensor& images, const Tensor& weights,
                              const std::optional<Tensor>& bias, const Sliding& sliding,
                              int64_t groups, const Integers& space) {
  check_weights(images, weights, groups);
  require(weights.shape()[0] == images.shape()[1], "weights of {} do not suit {} input channels",
          weights.shape(), images.shape()[1]);
  Shape surplus;  // which, unlike the sizes, is the same for any input
  for (int64_t i = 0; i < std::ssize(space); ++i) {
    require(images.shape()[2 + i] > 0, "axis {} is empty", 2 + i);
    require(space[i] > 0, "the padding leaves a size of {}", space[i]);
    surplus.push_back(space[i] - images.shape()[2 + i] * sliding.strides[i]);
  }
  return with_lists("conv_transpose", {groups}, promoted(images, weights, bias),
                    {sliding.strides, sliding.dilations, sliding.before, surplus},
                    [=](GraphBuilder& b, const Values& in, std::vector<Shape> lists) {
                      for (std::size_t i = 0; i < lists[3].size(); ++i)
                        lists[3][i] += b.shape(in[0])[2 + i] * lists[0][i];
                      const Value filter = grouped(b, in[1], groups);
                      return turnout::transposed_convolution(
                          b, b.move_axis(in[0], 1, -1), filter, {lists[0], lists[1], lists[2]},
                          lists[3], in.size() == 3 ? std::optional(in[2]) : std::nullopt);
                    });
}

Tensor pooled(Op combine, const Tensor& images, const Shape& window, const Sliding& sliding) {
  return with_lists("pool", {static_cast<int64_t>(combine)}, {images},
                    {window, sliding.strides, sliding.dilations, sliding.before, sliding.after},
                    [=](GraphBuilder& b, const Values& in, const std::vector<Shape>& lists) {
                      return b.pool(combine, b.move_axis(in[0], 1, -1), lists[0],
                                    {lists[1], lists[2], lists[3], lists[4]});
                    });
}

Tensor sliding_windows(const Tensor& x, const Shape& window, const Shape& strides,
                       const Shape& dilations) {
  return with_lists("windows", {}, {x}, {window, strides, dilations},
                    [](GraphBuilder& b, const Values& in, const std::vector<Shape>& lists) {
                      const int64_t rank = b.rank(in[0]);
                      return b.add(Op::window, in,
                                   op::Window{axis_range(rank - std::ssize(lists[0]), rank),
                                              lists[0], lists[1], lists[2]});
                    });
}

Tensor conv(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
            const Extents& stride, const Extents& padding, const Extents& dilation,
            int64_t groups) {
  const Extents parameters = joined({&stride, &padding, &dilation}, groups);
  return by_parts("conv", parameters, promoted(x, weight, bias), [=](const Tensors& in) {
    const Tensor y = convolved(in[0], in[1], sliding_of(in[0], stride, padding, dilation), groups);
    return moveaxis(in.size() == 3 ? y + reshape(in[2], {y.extent(-1)}) : y, -1, 1);
  });
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                      const Extents& stride, const Extents& padding, const Extents& output_padding,
                      int64_t groups, const Extents& dilation) {
  const Extents parameters = joined({&stride, &padding, &output_padding, &dilation}, groups);
  return by_parts("conv_transpose", parameters, promoted(x, weight, bias), [=](const Tensors& in) {
    const Sliding sliding = sliding_of(in[0], stride, padding, dilation);
    const Integers extra = per_axis(in[0], output_padding);
    Integers space;
    for (int64_t i = 0; i < std::min(in[0].ndim(), in[1].ndim()) - 2; ++i) {
      const Integer step = sliding.strides[i];
      const Integer spacing = sliding.dilations[i];
      require(min(min(step, spacing), sliding.before[i] + 1).value() > 0,
              "strides and dilations must be positive, and the padding not negative");
      require(extra[i] >= 0 && extra[i] < max(step, spacing),
              "an output padding of {} must be below the stride or the dilation, and not negative",
              extra[i]);
      space.push_back((in[0].extent(2 + i) - 1) * step - sliding.before[i] * 2 +
                      (in[1].extent(2 + i) - 1) * spacing + extra[i] + 1);
    }
    const auto own_bias = in.size() == 3 ? std::optional(in[2]) : std::nullopt;
    return moveaxis(transposed_convolution(in[0], in[1], own_bias, sliding, groups, space), -1, 1);
  });
}

Tensor max_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("max_pool", Op::maximum, x, kernel_size, stride, padding);
}

Tensor avg_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride,
                const Extents& padding) {
  return pool("avg_pool", Op::add, x, kernel_size, stride, padding);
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
