"""Lays out the tensors that a forward graph saves for its backward graph.

No user sees them, so they need not have PyTorch's strides. Turnout convolves with the channels
last, and saving an image that way spares a transpose in each of the two graphs.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from turnout.torch import _bundle, _tensors
from turnout.torch._translation import base_of, example, is_item, is_view

aten = torch.ops.aten

_RELAID = "turnout_relaid"
_ON_IMAGES = {
    aten.convolution.default,
    aten.avg_pool2d.default,
    aten.max_pool2d_with_indices.default,
}


def _images_in(graph: Graph) -> set[Node]:
    """The results of convolutions and poolings, and what keeps their shape after them."""
    images: set[Node] = set()
    for node in graph.nodes:
        fake = example(node)
        if node.target in _ON_IMAGES or (is_item(node) and node.args[0].target in _ON_IMAGES):
            images.add(node)
        elif isinstance(fake, torch.Tensor) and not is_view(node) and not is_item(node):
            operands = [example(each) for each in node.all_input_nodes if each in images]
            if any(isinstance(x, torch.Tensor) and x.ndim == fake.ndim for x in operands):
                images.add(node)
    return images


def is_relaid(node: Node) -> bool:
    """Whether an input of a backward graph has other strides than its example."""
    return _RELAID in node.meta


def arrange(graph: Graph, backward: Graph, first_saved: int) -> None:
    """Images get their channels last, and a part of a larger tensor becomes a dense copy.

    Then they are bundled.
    """
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    output = graph.output_node()
    results = list(output.args[0])
    images = _images_in(graph)
    shown = {base_of(node) for node in results[:first_saved] if isinstance(node, Node)}
    names = {i: node.name for i, node in enumerate(results) if i >= first_saved}
    for i, node in enumerate(results[first_saved:], start=first_saved):
        fake = example(node) if isinstance(node, Node) else None
        if not isinstance(fake, torch.Tensor) or base_of(node).op != "call_function":
            continue
        is_image = node in images and base_of(node) not in shown
        if (is_image or not _tensors.is_dense(fake)) and node.name in inputs:
            inputs[node.name].meta[_RELAID] = True
            with graph.inserting_after(node):
                results[i] = graph.call_function(aten.clone.default, (node,))
            order = _tensors.channels_last(fake.ndim) if is_image else _tensors.order_of(fake)
            results[i].meta["val"] = _empty_in_order(fake, order)
    output.args = (tuple(results),)
    saved = {results[i]: inputs[name] for i, name in names.items() if name in inputs}
    _bundle.gather(graph, backward, saved)


def _empty_in_order(fake: Any, order: _tensors.Order) -> Any:
    with fake.fake_mode:
        return torch.empty_permuted(fake.shape, order, dtype=fake.dtype, device=fake.device)
