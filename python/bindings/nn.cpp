#include "lazy/questions.h"
#include "ops/nn/attention.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// PyTorch names a window function for each number of spatial axes: conv1d, conv2d, ...
void bind_windows(nb::module_& module) {
  for (const auto& [name, function] : Table<decltype(&nn::conv)>{
           {"conv1d", nn::conv1d}, {"conv2d", nn::conv2d}, {"conv3d", nn::conv3d}}) {
    module.def(
        name,
        [conv = function](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                          const Numbers& stride, const Numbers& padding, const Numbers& dilation,
                          int64_t groups) {
          return conv(x, weight, bias, to_extents(stride), to_extents(padding),
                      to_extents(dilation), groups);
        },
        "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
        "groups"_a = 1);
  }
  for (const auto& [name, function] :
       Table<decltype(&nn::conv_transpose)>{{"conv_transpose1d", nn::conv_transpose1d},
                                            {"conv_transpose2d", nn::conv_transpose2d},
                                            {"conv_transpose3d", nn::conv_transpose3d}}) {
    module.def(
        name,
        [conv = function](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                          const Numbers& stride, const Numbers& padding,
                          const Numbers& output_padding, int64_t groups, const Numbers& dilation) {
          return conv(x, weight, bias, to_extents(stride), to_extents(padding),
                      to_extents(output_padding), groups, to_extents(dilation));
        },
        "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
        "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1);
  }
  for (const auto& [name, function] :
       Table<decltype(&nn::max_pool)>{{"max_pool1d", nn::max_pool1d},
                                      {"max_pool2d", nn::max_pool2d},
                                      {"max_pool3d", nn::max_pool3d},
                                      {"avg_pool1d", nn::avg_pool1d},
                                      {"avg_pool2d", nn::avg_pool2d},
                                      {"avg_pool3d", nn::avg_pool3d}}) {
    module.def(
        name,
        [pool = function](const Tensor& x, const Numbers& kernel_size,
                          const std::optional<Numbers>& stride, const Numbers& padding) {
          return pool(x, to_extents(kernel_size), stride ? to_extents(*stride) : Extents(),
                      to_extents(padding));
        },
        "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0);
  }
}

void bind_activations(nb::module_& module) {
  module.def("leaky_relu", &nn::leaky_relu, "x"_a, "negative_slope"_a = 0.01)
      .def("prelu", &nn::prelu, "x"_a, "weight"_a)
      .def("elu", &nn::elu, "x"_a, "alpha"_a = 1.0)
      .def("celu", &nn::celu, "x"_a, "alpha"_a = 1.0)
      .def("selu", &nn::selu)
      .def("hardtanh", &nn::hardtanh, "x"_a, "min_val"_a = -1.0, "max_val"_a = 1.0)
      .def("relu6", &nn::relu6)
      .def("hardsigmoid", &nn::hardsigmoid)
      .def("hardswish", &nn::hardswish)
      .def("mish", &nn::mish)
      .def("softsign", &nn::softsign)
      .def("logsigmoid", &nn::logsigmoid)
      .def("glu", &nn::glu, "x"_a, "axis"_a = -1);
}

void bind_losses(nb::module_& module) {
  using Optional = std::optional<Tensor>;
  module.def(
      "one_hot",
      [](const Tensor& x, const std::optional<Integer>& count, std::optional<DType> dtype) {
        return nn::one_hot(x, count && is_certain(*count == -1) ? std::nullopt : count,
                           dtype.value_or(DType::i64));
      },
      "x"_a, "num_classes"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), WithoutGil());
  module.def(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& target, const Optional& weight, int64_t ignore_index,
         const std::string& reduction, double smoothing) {
        return nn::cross_entropy(logits, target, {weight, ignore_index, reduction, smoothing});
      },
      "logits"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0);
  module.def(
      "nll_loss",
      [](const Tensor& x, const Tensor& target, const Optional& weight, int64_t ignore_index,
         const std::string& reduction) {
        return nn::nll_loss(x, target, {weight, ignore_index, reduction});
      },
      "x"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean");
  module.def("binary_cross_entropy", &nn::binary_cross_entropy, "x"_a, "target"_a,
             "weight"_a = nb::none(), nb::kw_only(), "reduction"_a = "mean");
  module.def("binary_cross_entropy_with_logits", &nn::binary_cross_entropy_with_logits, "logits"_a,
             "target"_a, "weight"_a = nb::none(), nb::kw_only(), "reduction"_a = "mean",
             "pos_weight"_a = nb::none());
  module.def("mse_loss", &nn::mse_loss, "x"_a, "target"_a, nb::kw_only(), "reduction"_a = "mean");
  module.def("l1_loss", &nn::l1_loss, "x"_a, "target"_a, nb::kw_only(), "reduction"_a = "mean");
  module.def("huber_loss", &nn::huber_loss, "x"_a, "target"_a, "reduction"_a = "mean",
             "delta"_a = 1.0);
}

void bind_resizing(nb::module_& module) {
  for (const auto& [name, function] :
       Table<decltype(&nn::adaptive_avg_pool)>{{"adaptive_avg_pool1d", nn::adaptive_avg_pool1d},
                                               {"adaptive_avg_pool2d", nn::adaptive_avg_pool2d},
                                               {"adaptive_avg_pool3d", nn::adaptive_avg_pool3d},
                                               {"adaptive_max_pool1d", nn::adaptive_max_pool1d},
                                               {"adaptive_max_pool2d", nn::adaptive_max_pool2d},
                                               {"adaptive_max_pool3d", nn::adaptive_max_pool3d}}) {
    module.def(
        name,
        [pool = function](const Tensor& x, const Sizes& size) { return pool(x, to_sizes(size)); },
        "x"_a, "output_size"_a);
  }
  using Scales = std::vector<double>;
  module.def(
      "interpolate",
      [](const Tensor& x, const std::optional<Sizes>& size,
         const std::optional<std::variant<double, Scales>>& given, const std::string& mode,
         std::optional<bool> align_corners, bool antialias) {
        const auto scale = given.value_or(Scales());
        const auto* one = std::get_if<double>(&scale);
        return nn::interpolate(
            x, {size ? to_sizes(*size) : Integers(), one ? Scales{*one} : std::get<Scales>(scale),
                mode, align_corners.value_or(false), antialias});
      },
      "x"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      "align_corners"_a = nb::none(), nb::kw_only(), "antialias"_a = false);
  module.def("grid_sample", &nn::grid_sample, "x"_a, "grid"_a, "mode"_a = "bilinear",
             "padding_mode"_a = "zeros", "align_corners"_a = false);
}

nb::tuple batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, bool training, double momentum,
                     double eps) {
  nn::BatchNorm result =
      nn::batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps);
  return nb::make_tuple(std::move(result.output), std::move(result.running_mean),
                        std::move(result.running_var));
}

Tensor rope(const Tensor& x, const Tensor& offset, double base, bool interleaved, double scale,
            std::optional<int64_t> dims, const std::optional<Tensor>& cos,
            const std::optional<Tensor>& sin) {
  return nn::rope(x, offset, {base, interleaved, scale, dims, cos, sin});
}

using Optional = std::optional<Tensor>;

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const Optional& attn_mask, double dropout_p, bool is_causal,
                 std::optional<double> scale, bool /*enable_gqa*/, const Optional& alibi_slopes,
                 std::optional<int64_t> left_window, std::optional<int64_t> right_window,
                 double softcap, const Optional& key_length, const Optional& query_offset,
                 const random::Generator* generator) {
  return nn::scaled_dot_product_attention(
      query, key, value,
      {attn_mask, is_causal, scale, alibi_slopes, left_window, right_window, softcap, key_length,
       query_offset, dropout_p, generator ? *generator : random::default_generator()});
}

/// For the PyTorch backend.
void bind_attention_passes(nb::module_& module) {
  module.def(
      "_attention_logsumexp",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
         bool is_causal, std::optional<double> scale) {
        return nn::attention_logsumexp(query, key, value, {mask, is_causal, scale});
      },
      "query"_a, "key"_a, "value"_a, "mask"_a.none(), "is_causal"_a, "scale"_a.none());
  module.def(
      "_attention_gradients",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
         bool is_causal, std::optional<double> scale, const Tensor& output, const Tensor& logsumexp,
         const Tensor& cotangent) {
        return nn::attention_gradients(query, key, value, {mask, is_causal, scale},
                                       {output, logsumexp, cotangent});
      },
      "query"_a, "key"_a, "value"_a, "mask"_a.none(), "is_causal"_a, "scale"_a.none(), "output"_a,
      "logsumexp"_a, "cotangent"_a);
}

Tensor dropout(const Tensor& x, double p, bool training, const random::Generator* generator) {
  return nn::dropout(x, p, training, generator ? *generator : random::default_generator());
}

}  // namespace

void bind_nn(nb::module_& module) {
  module.def("ndtr", &ndtr).def("log_ndtr", &log_ndtr).def("erfinv", &erfinv);
  nb::module_ functions = module.def_submodule("_nn");
  functions.def("relu", &nn::relu)
      .def("sigmoid", &nn::sigmoid)
      .def("silu", &nn::silu)
      .def("step", &nn::step)
      .def("gelu", &nn::gelu, "x"_a, "approximate"_a = "none")
      .def("softplus", &nn::softplus, "x"_a, "beta"_a = 1.0, "threshold"_a = 20.0)
      .def("softmax", &nn::softmax, "x"_a, "axis"_a = -1)
      .def("log_softmax", &nn::log_softmax, "x"_a, "axis"_a = -1)
      .def("layer_norm", &nn::layer_norm, "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
           "eps"_a = 1e-5)
      .def("rms_norm", &nn::rms_norm, "x"_a, "weight"_a = nb::none(), "eps"_a = 1e-6)
      .def("group_norm", &nn::group_norm, "x"_a, "num_groups"_a, "weight"_a = nb::none(),
           "bias"_a = nb::none(), "eps"_a = 1e-5)
      .def("batch_norm", &batch_norm, "x"_a, "running_mean"_a.none(), "running_var"_a.none(),
           "weight"_a = nb::none(), "bias"_a = nb::none(), "training"_a = false, "momentum"_a = 0.1,
           "eps"_a = 1e-5)
      .def("rope", &rope, "x"_a, "offset"_a = 0, nb::kw_only(), "base"_a = 10000.0,
           "interleaved"_a = false, "scale"_a = 1.0, "dims"_a = nb::none(), "cos"_a = nb::none(),
           "sin"_a = nb::none())
      .def("dropout", &dropout, "x"_a, "p"_a = 0.5, "training"_a = true, nb::kw_only(),
           "generator"_a = nb::none())
      .def("scaled_dot_product_attention", &attention, "query"_a, "key"_a, "value"_a,
           "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0, "is_causal"_a = false, nb::kw_only(),
           "scale"_a = nb::none(), "enable_gqa"_a = true, "alibi_slopes"_a = nb::none(),
           "left_window"_a = nb::none(), "right_window"_a = nb::none(), "softcap"_a = 0.0,
           "key_length"_a = nb::none(), "query_offset"_a = nb::none(), "generator"_a = nb::none())
      .def("linear", &nn::linear, "x"_a, "weight"_a, "bias"_a = nb::none())
      .def("embedding", &nn::embedding, "indices"_a, "weight"_a);
  bind_attention_passes(module);
  bind_activations(functions);
  bind_losses(functions);
  bind_resizing(functions);
  bind_windows(functions);
}

}  // namespace turnout::python
