"""How the operators without a lowering are spelled in those that have one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from turnout.torch.decompositions import lists, ranges, systems, transformers
from turnout.torch.lowerings import LOWERINGS

aten = torch.ops.aten

# PyTorch has decompositions for these too, though it counts them as core operators.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional _fused_dropout
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training as_strided_copy batch_norm_backward cauchy conj_physical
    diagonal_copy dist elu exponential geometric ldexp linalg_vector_norm
    log_normal narrow_copy native_batch_norm
    native_dropout permute_copy polar rrelu_with_noise_backward
    tril_indices triu_indices unbind_copy upsample_bilinear2d upsample_nearest2d view_copy
"""
# PyTorch's decompositions of these undo the choice of an implementation, or lose its exactness.
_KEPT = [aten._scaled_dot_product_flash_attention_for_cpu.default]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = [getattr(aten, name) for name in _FURTHER.split() if hasattr(aten, name)]
    table = {**dict(core_aten_decompositions().items()), **get_decompositions(further)}
    table |= lists.table() | ranges.table() | systems.table() | transformers.TABLE
    return {
        operator: function
        for operator, function in table.items()
        if operator not in LOWERINGS and operator not in _KEPT
    }
