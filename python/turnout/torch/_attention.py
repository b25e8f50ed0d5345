"""Keeps attention whole while a graph is traced.

PyTorch replaces it, above autograd, with one of five implementations that depend on the device and
save different things. Here it is one operator with one gradient, on every device.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from turnout.torch._sizes import hint
from turnout.torch._tensors import DEVICE_TYPES, TURNOUT_TYPES, in_order, order_of

_OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = (
    torch.ops.aten.clone.default,
    torch.ops.aten.detach.default,
    torch.ops.aten.alias.default,
)
_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, float? scale"
_PASS = "Tensor change, Tensor output, Tensor logsumexp"

_library = torch.library.Library("turnout", "DEF")
_library.define(f"attention({_OPERANDS}) -> (Tensor output, Tensor logsumexp)")
_library.define(f"attention_backward({_PASS}, {_OPERANDS}, bool learns_mask) -> Tensor[]")


def _plain(query: Any, key: Any, value: Any, mask: Any, dropout: float, *rest: Any) -> Any:
    """As products and a softmax."""
    is_causal, scale = rest
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    shares_heads = query.ndim > 2 and key.ndim > 2 and bool(key.shape[-3] < query.shape[-3])
    return torch.ops.aten._scaled_dot_product_attention_math(
        query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=shares_heads
    )[0]


def _forward_shapes(query: Any, key: Any, value: Any, *rest: Any) -> tuple[Any, Any]:
    """In the layouts that the kernel writes."""
    *leading, heads, queries, _ = query.shape
    output = query.new_empty((*leading, queries, heads, value.shape[-1])).transpose(-3, -2)
    wide = torch.promote_types(query.dtype, torch.float32)
    return output, query.new_empty((*leading, queries, heads, 2), dtype=wide)


def _backward_shapes(change: Any, output: Any, logsumexp: Any, *arguments: Any) -> list[Any]:
    return [torch.empty_like(x) for x in arguments[: 4 if arguments[-1] else 3]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    ctx.mark_non_differentiable(output[1])
    # The program may write to the output. `share_outputs` takes this copy out again.
    ctx.save_for_backward(output[0].clone(), output[1], *inputs[:4])
    ctx.settings = inputs[4:]


def _differentiate(ctx: Any, change: Any, _: Any) -> tuple[Any, ...]:
    learns_mask = ctx.needs_input_grad[3:4] == (True,)
    gradients = torch.ops.turnout.attention_backward(
        change, *ctx.saved_tensors, *ctx.settings, learns_mask
    )
    return (*gradients, None, None, None)[:6]


torch.library.register_fake("turnout::attention", _forward_shapes, lib=_library)
torch.library.register_fake("turnout::attention_backward", _backward_shapes, lib=_library)
torch.library.register_autograd(
    "turnout::attention", _differentiate, setup_context=_save, lib=_library
)


def _suits_kernels(query: Any, key: Any, value: Any) -> bool:
    """The two operators have no eager form to fall back to, so they get only what Turnout takes."""
    return bool(
        query.dtype in TURNOUT_TYPES
        and query.device.type in DEVICE_TYPES
        and query.ndim == key.ndim == value.ndim > 2
        and query.shape[:-3] == key.shape[:-3] == value.shape[:-3]
        and query.shape[-3] >= key.shape[-3] == value.shape[-3]
        and 0 not in map(hint, (*query.shape, *value.shape))
        and not torch._C._are_functorch_transforms_active()
    )


def _traced(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    arguments = (query, key, value, attn_mask, dropout_p, is_causal)
    operands = (query, key, value)
    if not _suits_kernels(*operands):
        return _OPERATOR._op_dk(_COMPOSITE, *arguments, **options)
    # The code around was traced with the strides that PyTorch's own choice gives.
    with disable_proxy_modes_tracing(), torch.no_grad():
        order = order_of(_OPERATOR._op_dk(_COMPOSITE, *arguments, **options))
    scale = options.get("scale")
    if dropout_p:
        return in_order(_plain(*arguments, scale), order)
    return in_order(torch.ops.turnout.attention(*operands, attn_mask, is_causal, scale)[0], order)


def share_outputs(joint: Graph) -> None:
    """The joint graph has no writes, so the backward pass needs no copy of an output there."""
    backward = torch.ops.turnout.attention_backward.default
    for node in joint.find_nodes(op="call_function", target=backward):
        saved = node.args[1]
        while saved.target in _COPIES:
            saved = saved.args[0]
        node.update_arg(1, saved)
    joint.eliminate_dead_code()


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    """Only tracing looks at Python's kernels, so eager code on other threads is not affected."""
    before = dict(_OPERATOR.py_kernels)
    _OPERATOR.py_kernels[_COMPOSITE] = _traced
    _OPERATOR._dispatch_cache.clear()
    try:
        yield
    finally:
        _OPERATOR.py_kernels.clear()
        _OPERATOR.py_kernels.update(before)
        _OPERATOR._dispatch_cache.clear()
