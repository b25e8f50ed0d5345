"""The fused operators that `torch.nn`'s transformer layers call in inference."""

import math
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls in inference. A mask hides the keys where it is not 0."""
    projections = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    query, key, value = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in projections
    )
    if mask is not None:
        is_of_padding = mask_type == 1
        mask = (mask[:, None, None] if is_of_padding else mask) == 0
    weights = query.new_empty(0)
    if need_weights:
        logits = query @ key.mT / math.sqrt(width // heads)
        weights = (logits if mask is None else logits.masked_fill(~mask, -math.inf)).softmax(-1)
        attended = weights @ value
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        attended, _ = torch.ops.turnout.attention(query, key, value, mask, False, None)
    return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    projections, (uses_gelu, norms_first, eps), pairs = arguments[:4], arguments[4:7], arguments[7:]
    first_norm, second_norm, expansion, contraction = (pairs[i : i + 2] for i in (0, 2, 4, 6))
    mask, mask_type = (*pairs[8:], None, None)[:2]

    def attend(x: Any) -> Any:
        settings: list[Any] = [*projections, mask, False, False, mask_type]
        return _multi_head_attention(x, x, x, width, heads, *settings)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *expansion)), *contraction)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, eps)
    return x


TABLE = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
