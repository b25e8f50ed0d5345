// Attention for a backward pass that is compiled apart from its forward pass, as PyTorch's is.
// The operands have heads, and the same leading axes. There is no dropout.
#pragma once

#include "turnout/nn.h"

namespace turnout::nn {

/// What the gradients need besides the output. It is [..., queries, heads, 2], and falls out of the
/// kernel that gives the output.
Tensor attention_logsumexp(const Tensor& query, const Tensor& key, const Tensor& value,
                           const AttentionOptions& options);

struct AttentionPass {
  Tensor output, logsumexp, cotangent;
};

/// Of the query, the key and the value.
Tensors attention_gradients(const Tensor& query, const Tensor& key, const Tensor& value,
                            const AttentionOptions& options, const AttentionPass& pass);

}  // namespace turnout::nn
