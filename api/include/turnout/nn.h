// The names, layouts and defaults of torch.nn.functional. Images are [batch, channels, space...].
#pragma once

#include "turnout/tensor.h"

namespace turnout::nn {

Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

/// Over the last axis.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, double eps = 1e-6);

/// `x @ weight.T + bias`
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});
Tensor embedding(const Tensor& indices, const Tensor& weight);

/// In as many dimensions as `weight` has after [outputs, inputs / groups]. A list of one entry
/// serves every spatial axis.
Tensor conv(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
            const Extents& stride = {1}, const Extents& padding = {0},
            const Extents& dilation = {1}, int64_t groups = 1);
/// An empty `stride` means `kernel_size`. The average counts the padding.
Tensor max_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride = {},
                const Extents& padding = {0});
Tensor avg_pool(const Tensor& x, const Extents& kernel_size, const Extents& stride = {},
                const Extents& padding = {0});

/// The mean over [batch, classes] logits and [batch] class numbers.
Tensor cross_entropy(const Tensor& logits, const Tensor& target);

}  // namespace turnout::nn
