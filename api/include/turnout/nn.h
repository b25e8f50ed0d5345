// The names, layouts and defaults of torch.nn.functional. Images are [batch, channels, space...].
#pragma once

#include <string_view>

#include "turnout/random.h"
#include "turnout/tensor.h"

namespace turnout::nn {

/// `x` where it is positive, else 0.
Tensor relu(const Tensor& x);
/// `1 / (1 + exp(-x))`.
Tensor sigmoid(const Tensor& x);
/// `x * sigmoid(x)`.
Tensor silu(const Tensor& x);
/// 1 where `x` is positive, else 0.
Tensor step(const Tensor& x);
/// `x` times the normal distribution function of `x`. `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");
/// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// `exp(x)`, scaled to a sum of 1 along `axis`.
Tensor softmax(const Tensor& x, int64_t axis = -1);
/// The logarithm of `softmax`, without its rounding.
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

/// `x` where it is positive, else `x * negative_slope`.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// As `leaky_relu`, with one slope in `weight`, or one for each channel.
Tensor prelu(const Tensor& x, const Tensor& weight);
/// `x` where it is positive, else `alpha * expm1(x)`.
Tensor elu(const Tensor& x, double alpha = 1);
/// `x` where it is positive, else `alpha * expm1(x / alpha)`.
Tensor celu(const Tensor& x, double alpha = 1);
/// `elu` with the constants that keep a mean of 0 and a variance of 1.
Tensor selu(const Tensor& x);
/// `x`, clipped to the range from `min_val` to `max_val`.
Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
/// `x`, clipped to the range from 0 to 6.
Tensor relu6(const Tensor& x);
/// `x / 6 + 1 / 2`, clipped to the range from 0 to 1.
Tensor hardsigmoid(const Tensor& x);
/// `x * hardsigmoid(x)`.
Tensor hardswish(const Tensor& x);
/// `x * tanh(softplus(x))`.
Tensor mish(const Tensor& x);
/// `x / (1 + abs(x))`.
Tensor softsign(const Tensor& x);
/// `log(sigmoid(x))`, without overflow.
Tensor logsigmoid(const Tensor& x);
/// The first half of `axis` times the sigmoid of its second half.
Tensor glu(const Tensor& x, int64_t axis = -1);

/// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);
/// Divides the last axis by its root mean square, then scales it.
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, double eps = 1e-6);
/// Normalizes each group of channels of each sample, then scales and shifts each channel.
Tensor group_norm(const Tensor& x, int64_t num_groups, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);

struct BatchNorm {
  Tensor output;
  std::optional<Tensor> running_mean, running_var;  // for the next call
};
/// Normalizes each channel, by the batch's statistics in `training` and else by the running ones.
/// Gives the output, and the running statistics for the next call.
BatchNorm batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var,
                     const std::optional<Tensor>& weight = {},
                     const std::optional<Tensor>& bias = {}, bool training = false,
                     double momentum = 0.1, double eps = 1e-5);

/// `x @ weight.T + bias`
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});
/// The rows of `weight` at `indices`.
Tensor embedding(const Tensor& indices, const Tensor& weight);

// `conv` and the others take any number of spatial axes, and `conv2d` and its like check that
// number. A list of one entry serves every spatial axis.
#define TURNOUT_DECLARE(suffix)                                                                    \
  /* Correlates [batch, channels, space...] with [outputs, channels / groups, window...]. */       \
  Tensor conv##suffix(const Tensor& x, const Tensor& weight,                                       \
                      const std::optional<Tensor>& bias = {}, const Extents& stride = {1},         \
                      const Extents& padding = {0}, const Extents& dilation = {1},                 \
                      int64_t groups = 1);                                                         \
  /* The transpose of a convolution. The weight is [channels, outputs / groups, window...]. */     \
  Tensor conv_transpose##suffix(                                                                   \
      const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},               \
      const Extents& stride = {1}, const Extents& padding = {0},                                   \
      const Extents& output_padding = {0}, int64_t groups = 1, const Extents& dilation = {1});     \
  /* The maximum of each window. The stride is `kernel_size` unless given. */                      \
  Tensor max_pool##suffix(const Tensor& x, const Extents& kernel_size, const Extents& stride = {}, \
                          const Extents& padding = {0});                                           \
  /* The mean of each window, padding included. The stride is `kernel_size` unless given. */       \
  Tensor avg_pool##suffix(const Tensor& x, const Extents& kernel_size, const Extents& stride = {}, \
                          const Extents& padding = {0});                                           \
  /* The maxima of as many evenly spaced windows as `output_size` says. */                         \
  Tensor adaptive_max_pool##suffix(const Tensor& x, const Integers& output_size);                  \
  /* The means of as many evenly spaced windows as `output_size` says. */                          \
  Tensor adaptive_avg_pool##suffix(const Tensor& x, const Integers& output_size);
TURNOUT_DECLARE()
TURNOUT_DECLARE(1d)
TURNOUT_DECLARE(2d)
TURNOUT_DECLARE(3d)
#undef TURNOUT_DECLARE

struct InterpolateOptions {
  /// One of these two is given, with an entry for each spatial axis or one for all.
  Integers size;
  std::vector<double> scale_factor;
  std::string mode = "nearest";
  bool align_corners = false;
  bool antialias = false;
};

/// Resizes the spatial axes to a `size`, or by a `scale_factor`. The mode is "nearest",
/// "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// Reads `x` at the points of `grid`, which is [batch, space..., coordinates]. Coordinates run from
/// -1 to 1, and that of the last axis comes first. The mode is "bilinear", "nearest" or "bicubic",
/// and the padding "zeros", "border" or "reflection".
Tensor grid_sample(const Tensor& x, const Tensor& grid, std::string_view mode = "bilinear",
                   std::string_view padding_mode = "zeros", bool align_corners = false);

struct RopeOptions {
  double base = 10000;
  bool interleaved = false;     // pairs are neighbours, not half the features apart
  double scale = 1;             // of the positions
  std::optional<int64_t> dims;  // how many of the first features turn; all unless given
  /// Tables of [positions, pairs] for angles of another kind. They replace `base`, `scale` and
  /// `dims`.
  std::optional<Tensor> cos, sin;
};
/// Turns pair i of the d features of [..., sequence, features] by `position * base^(-2 i / d)`.
/// Positions count from `offset`, which broadcasts to the leading axes.
Tensor rope(const Tensor& x, const Tensor& offset = 0, const RopeOptions& options = {});

struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. Floats are added to the logits, and false hides a
  /// key.
  std::optional<Tensor> attn_mask;
  bool is_causal = false;
  std::optional<double> scale;  // 1 / sqrt(width) unless given
  /// Broadcasts to [..., heads]. A logit loses the slope times the distance from query to key.
  std::optional<Tensor> alibi_slopes;
  /// How many keys before and after its own position a query sees.
  std::optional<int64_t> left_window, right_window;
  /// Unless it is 0, a scaled product x becomes softcap * tanh(x / softcap).
  double softcap = 0;
  /// How many keys exist, and the position of the first query among them. Both are integers that
  /// broadcast to the axes before the heads. With a length alone, the queries are the last keys.
  std::optional<Tensor> key_length, query_offset;
  /// The share of the weights to drop. Unless it is 0, the whole matrix of weights is stored.
  double dropout_p = 0;
  random::Generator generator = random::default_generator();
};

/// `softmax(scale * query @ key.mT) @ value` on [..., heads, length, width], in memory linear in
/// the lengths unless there is dropout. Keys and values may have fewer heads than the queries. A
/// query that sees no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// In `training`, zeros each element with the probability `p`, and scales the rest by `1 / (1 -
/// p)`.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true,
               const random::Generator& generator = random::default_generator());

/// A new last axis of `num_classes` elements, with a 1 at each index of `x`. An index out of range
/// is an error. Without the number, the largest index is read at the call.
Tensor one_hot(const Tensor& x, const std::optional<Integer>& num_classes = {},
               DType dtype = DType::i64);

// The `reduction` of a loss is "mean", "sum" or "none".

struct ClassOptions {
  std::optional<Tensor> weight;  // of each class
  int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0;
};

/// The negative log-likelihood of `target` under the softmax of [batch, classes, ...] or [classes]
/// logits. The target holds class numbers, or probabilities in the shape of the logits. A number
/// that is `ignore_index` does not count, and any other negative one is an error.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassOptions& options = {});
inline Tensor cross_entropy(const Tensor& logits, const Tensor& target, int64_t ignore_index) {
  return cross_entropy(logits, target, {.ignore_index = ignore_index});
}

/// As `cross_entropy`, for the logarithms of probabilities.
Tensor nll_loss(const Tensor& x, const Tensor& target, const ClassOptions& options = {});

/// The loss of the probabilities `x`, for targets from 0 to 1. Each logarithm is at least -100.
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target,
                            const std::optional<Tensor>& weight = {},
                            std::string_view reduction = "mean");
/// `binary_cross_entropy` of `sigmoid(logits)`, without its rounding. `pos_weight` scales the loss
/// of positive targets.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& weight = {},
                                        std::string_view reduction = "mean",
                                        const std::optional<Tensor>& pos_weight = {});

/// The squared differences between two tensors of one shape.
Tensor mse_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean");
/// The absolute differences between two tensors of one shape.
Tensor l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean");
/// Half the squared difference up to `delta`, and from there on a straight line.
Tensor huber_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean",
                  double delta = 1);

}  // namespace turnout::nn
