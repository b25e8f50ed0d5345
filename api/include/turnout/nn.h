// The names, layouts and defaults of torch.nn.functional. Images are [batch, channels, space...].
#pragma once

#include <string_view>

#include "turnout/random.h"
#include "turnout/tensor.h"

namespace turnout::nn {

Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
/// 1 where `x` is positive, else 0.
Tensor step(const Tensor& x);
/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

/// Over the last axis.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, double eps = 1e-6);
Tensor group_norm(const Tensor& x, int64_t num_groups, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);

struct BatchNorm {
  Tensor output;
  std::optional<Tensor> running_mean, running_var;  // for the next call
};
BatchNorm batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                     const std::optional<Tensor>& running_var,
                     const std::optional<Tensor>& weight = {},
                     const std::optional<Tensor>& bias = {}, bool training = false,
                     double momentum = 0.1, double eps = 1e-5);

/// `x @ weight.T + bias`
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});
Tensor embedding(const Tensor& indices, const Tensor& weight);

// `conv`, `conv_transpose`, `max_pool` and `avg_pool` take any number of spatial axes, and `conv2d`
// and its like check that number. A list of one entry serves every spatial axis. Weights are
// [outputs, inputs / groups, window...], or [inputs, outputs / groups, window...] when transposed.
// An empty `stride` of a pooling means `kernel_size`. The average counts the padding.
#define TURNOUT_DECLARE(suffix)                                                                    \
  Tensor conv##suffix(const Tensor& x, const Tensor& weight,                                       \
                      const std::optional<Tensor>& bias = {}, const Extents& stride = {1},         \
                      const Extents& padding = {0}, const Extents& dilation = {1},                 \
                      int64_t groups = 1);                                                         \
  Tensor conv_transpose##suffix(                                                                   \
      const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},               \
      const Extents& stride = {1}, const Extents& padding = {0},                                   \
      const Extents& output_padding = {0}, int64_t groups = 1, const Extents& dilation = {1});     \
  Tensor max_pool##suffix(const Tensor& x, const Extents& kernel_size, const Extents& stride = {}, \
                          const Extents& padding = {0});                                           \
  Tensor avg_pool##suffix(const Tensor& x, const Extents& kernel_size, const Extents& stride = {}, \
                          const Extents& padding = {0});
TURNOUT_DECLARE()
TURNOUT_DECLARE(1d)
TURNOUT_DECLARE(2d)
TURNOUT_DECLARE(3d)
#undef TURNOUT_DECLARE

struct RopeOptions {
  double base = 10000;
  bool interleaved = false;     // pairs are neighbours, not half the features apart
  double scale = 1;             // of the positions
  std::optional<int64_t> dims;  // how many of the first features turn; all unless given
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
};

/// On [..., heads, length, width], in memory linear in the lengths. Keys and values may have fewer
/// heads than the queries. A query that sees no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

Tensor dropout(const Tensor& x, double p = 0.5, bool training = true,
               const random::Generator& generator = random::default_generator());

/// The mean over [batch, classes] logits and [batch] class numbers. Rows whose number is
/// `ignore_index` do not count, and any other negative number is an error.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, int64_t ignore_index = -100);

}  // namespace turnout::nn
