"""Has a forward graph save its tensors as the pieces of one.

Autograd spends microseconds on each tensor that is saved, and a GPU would wait for hundreds. The
bundle is a tensor of bytes, which a hook on saved tensors may move, but would not round.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from turnout import _core
from turnout.torch import _sizes, _tensors
from turnout.torch._translation import base_of, example

_ALIGNMENT = 256


class Piece(NamedTuple):
    offset: int  # in bytes
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def allocate(size: int, device: Any) -> Any:
    """On the host, PyTorch would take new pages from the system each time."""
    if device.type == "cpu":
        return _core._host_block(torch.Tensor, size)
    return torch.empty(size, dtype=torch.uint8, device=device)


def view(bundle: Any, *piece: Any) -> Any:
    offset, dtype, shape, strides = piece
    return bundle[offset:].view(dtype).as_strided(shape, strides)


def filled(bundle: Any, pieces: Sequence[Sequence[Any]], tensors: Sequence[Any]) -> Any:
    for piece, x in zip(pieces, tensors, strict=True):
        view(bundle, *piece).copy_(x)
    return bundle


def is_part(node: Node) -> bool:
    return node.target in (allocate, view, filled)


def pieces_in(graph: Graph) -> dict[Node, tuple[Node, Piece]]:
    """The tensors that the graph puts into a bundle or finds there."""
    found = {}
    for node in graph.nodes:
        if node.target is view:
            found[node] = node.args[0], Piece(*node.args[1:])
        elif node.target is filled:
            bundle, pieces, tensors = node.args
            found |= {x: (bundle, Piece(*piece)) for x, piece in zip(tensors, pieces, strict=True)}
    return found


def _suits(node: Node) -> bool:
    """Whether a plan can write it to its place."""
    fake, base = example(node), base_of(node)
    if base.op != "call_function" or not isinstance(fake, torch.Tensor) or _sizes.symbols_in(fake):
        return False
    return bool(fake.numel()) and _tensors.is_rearranged(example(base), fake)


def gather(forward: Graph, backward: Graph, saved: dict[Node, Node]) -> None:
    """`saved` has the inputs of `backward`, by the outputs of `forward` that they are."""
    output = forward.output_node()
    results = list(output.args[0])
    shares = collections.Counter(base_of(node) for node in results if isinstance(node, Node))
    by_device = collections.defaultdict(list)
    for node in saved:
        if shares[base_of(node)] == 1 and _suits(node):
            by_device[example(node).device].append(node)
    nodes = max(by_device.values(), key=len, default=[])
    if len(nodes) < 2:
        return
    pieces, size = [], 0
    for fake in map(example, nodes):
        shape, strides = (tuple(map(int, each)) for each in (fake.shape, fake.stride()))
        pieces.append((size, fake.dtype, shape, strides))
        size += -(-int(fake.numel()) * fake.element_size() // _ALIGNMENT) * _ALIGNMENT
    with fake.fake_mode:
        whole = torch.empty(size, dtype=torch.uint8, device=fake.device)
    with forward.inserting_before(_first_operation(forward)):
        empty = forward.call_function(allocate, (size, fake.device))
    with forward.inserting_before(output):
        full = forward.call_function(filled, (empty, pieces, nodes))
    gone = set(nodes[1:])
    output.args = (tuple(full if x is nodes[0] else x for x in results if x not in gone),)
    with backward.inserting_before(saved[nodes[0]]):
        bundle = backward.placeholder("saved_bundle")
    empty.meta["val"] = full.meta["val"] = bundle.meta["val"] = whole
    start = _first_operation(backward)
    for node, piece in zip(nodes, pieces, strict=True):
        with backward.inserting_before(start):
            part = backward.call_function(view, (bundle, *piece))
        saved[node].replace_all_uses_with(part, propagate_meta=True)
        backward.erase_node(saved[node])


def _first_operation(graph: Graph) -> Node:
    return graph.find_nodes(op="placeholder")[-1].next
