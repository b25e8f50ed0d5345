"""How the operators without a lowering are spelled in those that have one."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from turnout.torch.lowerings import LOWERINGS

aten = torch.ops.aten

# PyTorch has decompositions for these too, though it counts them as core operators.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional _fused_dropout
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training as_strided_copy batch_norm_backward cauchy conj_physical
    diagonal_copy dist elu exponential geometric ldexp log_normal narrow_copy native_batch_norm
    native_dropout permute_copy polar rrelu_with_noise_backward
    tril_indices triu_indices unbind_copy view_copy
"""
# PyTorch's decompositions of these undo the choice of an implementation, or lose its exactness.
_KEPT = [aten._scaled_dot_product_flash_attention_for_cpu.default]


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
    """What `nn.MultiheadAttention` calls in inference. Any mask hides the keys where it is not 0."""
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
        attended = torch.ops.turnout.attention(query, key, value, mask, False, None)
    return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    projections, (uses_gelu, norms_first, eps), pairs = arguments[:4], arguments[4:7], arguments[7:]
    first_norm, second_norm, expansion, contraction = (pairs[i : i + 2] for i in (0, 2, 4, 6))
    mask, mask_type = (*pairs[8:], None, None)[:2]

    def attend(x: Any) -> Any:
        settings = (*projections, mask, False, False, mask_type)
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


_OWN = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = [getattr(aten, name) for name in _FURTHER.split() if hasattr(aten, name)]
    table = {**dict(core_aten_decompositions().items()), **get_decompositions(further), **_OWN}
    return {
        operator: function
        for operator, function in table.items()
        if operator not in LOWERINGS and operator not in _KEPT
    }
