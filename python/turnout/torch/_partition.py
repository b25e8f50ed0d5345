"""Cuts a graph into segments that Turnout runs, and a graph for PyTorch that calls them.

Views and sizes belong to neither side. They cost nothing, so each side makes those that it reads.
A view that leaves the graph is therefore PyTorch's, and shares memory as the program expects.
"""

import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from turnout.torch import _bundle, _saved, _sizes, _tensors
from turnout.torch._segment import Boundary, Segment, Settings
from turnout.torch._sizes import Symbol
from turnout.torch._translation import (
    base_of,
    example,
    is_check,
    is_item,
    is_size,
    is_view,
    operator_of,
    why_unsupported,
)

aten = torch.ops.aten


def _tensors_in(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


def _device_of(node: Node) -> Any:
    return _tensors_in(example(node))[0].device


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _is_pytorchs_job(node: Node) -> bool:
    """What computes nothing: a write to an input, a check, a transfer, or reading a number."""
    if node.target in (aten.copy_.default, aten._local_scalar_dense.default) or is_check(node):
        return True
    if _bundle.is_part(node):
        return True
    if node.target in (aten._to_copy.default, aten.copy.default):
        source = node.args[0 if node.target is aten._to_copy.default else 1]
        return isinstance(source, Node) and _device_of(source) != _device_of(node)
    return bool(node.kwargs.get("pin_memory"))


def _scalars_to_move(graph: Graph) -> dict[Node, Any]:
    """The scalars of the host that one device alone reads, such as a scale, and that device."""
    places: dict[Node, Any] = {}

    def place_of(user: Node) -> Any:
        computes = user.op == "call_function" and _tensors_in(example(user))
        if not computes or _is_pytorchs_job(user) or why_unsupported(user):
            return None
        return places.get(user) or _device_of(user)

    for node in reversed(graph.nodes):
        value = example(node) if node.op == "call_function" else None
        if isinstance(value, torch.Tensor) and value.is_cpu and value.ndim == 0:
            readers = set(map(place_of, node.users))
            if len(readers) == 1:
                places[node] = readers.pop()
    return places


def _is_plain_write(node: Node) -> bool:
    """Of a segment's result to an input, so that no such write can change what another reads."""
    if node.target is not aten.copy_.default or node.users or len(node.args) != 2:
        return False
    target, value = node.all_input_nodes[0], node.all_input_nodes[-1]
    return target.op == "placeholder" and value.target is operator.getitem and not value.meta


def _write_all(targets: list[Any], values: list[Any]) -> None:
    for dtype in {x.dtype for x in targets}:
        pairs = [pair for pair in zip(targets, values, strict=True) if pair[0].dtype == dtype]
        torch._foreach_copy_(*map(list, zip(*pairs, strict=True)))


class Partition:
    """`reasons` says why each operator that stays with PyTorch does so."""

    def __init__(self, module: GraphModule, settings: Settings, fixed: Collection[Node]) -> None:
        """The inputs in `fixed` seldom change, so that plans may hold their values."""
        self.reasons: dict[str, str] = {}
        self._module, self._settings, self._fixed = module, settings, fixed
        self._graph = Graph()
        self._outer: dict[Node, Node] = {}  # the nodes of the new graph, by those of the old one
        self._sources: dict[Symbol, Callable[[], Node]] = {}
        self._members: dict[Node, None] = {}  # of the segment that is being gathered, in order
        self._device: Any = None  # of that segment
        self._free: set[Node] = set()
        self._moved = _scalars_to_move(module.graph)
        self._relaid = set(filter(_saved.is_relaid, module.graph.nodes))
        self._pieces = _bundle.pieces_in(module.graph)
        self._bundled: set[Node] = set()  # those that lie in their place
        for node in module.graph.nodes:
            self._place(node)
        self._join_writes()

    def runner(self) -> Callable[..., Any]:
        forward: Callable[..., Any] = GraphModule(self._module, self._graph).forward
        return forward

    def _join_writes(self) -> None:
        """A step of training ends in three writes for each batch norm, which can share launches."""
        *others, output = self._graph.nodes
        last = itertools.takewhile(lambda x: _is_plain_write(x) or is_view(x), reversed(others))
        writes = list(filter(_is_plain_write, last))
        if len({write.args[0] for write in writes}) == len(writes) > 1:
            with self._graph.inserting_before(output):
                operands = [write.args[0] for write in writes], [write.args[1] for write in writes]
                self._graph.call_function(_write_all, operands)
            for write in writes:
                self._graph.erase_node(write)

    def _place(self, node: Node) -> None:
        if is_item(node):
            return  # it was placed with its operator
        if node.target is _bundle.view:
            return self._bundled.add(node)
        if node.target is _bundle.filled:
            return self._fill_bundle(node)
        if node.op != "call_function" or _is_pytorchs_job(node):
            return self._leave_to_pytorch(node)
        if is_size(node) and self._knows_symbols(node):
            return self._free.add(node)
        reason = why_unsupported(node)
        if not reason and not all(map(self._knows_symbols, (node, *node.all_input_nodes))):
            reason = "one of its sizes is unknown"
        if reason:
            # A view of PyTorch's own tensor costs nothing there.
            if not is_size(node) and not (is_view(node) and self._is_stored(base_of(node))):
                self.reasons.setdefault(str(operator_of(node)), reason)
            return self._leave_to_pytorch(node)
        with_items = [node, *filter(is_item, node.users)]
        if is_view(node):
            return self._free.update(with_items)
        device = self._moved.get(node) or _device_of(node)
        if self._device not in (None, device):
            self._end_segment()
        self._device = device
        self._members.update(dict.fromkeys(with_items))

    def _is_stored(self, node: Node) -> bool:
        return node in self._outer or node in self._bundled

    def _fill_bundle(self, node: Node) -> None:
        """With the tensors that no segment has written there."""
        self._end_segment()
        bundle, _, tensors = node.args
        rest = [x for x in tensors if x not in self._bundled]
        pieces = [tuple(self._pieces[x][1]) for x in rest]
        arguments = self._outer[bundle], pieces, [*map(self._in_pytorch, rest)]
        self._outer[node] = self._graph.call_function(_bundle.filled, arguments)

    def _knows_symbols(self, node: Node) -> bool:
        return _sizes.symbols_in(example(node)) <= self._sources.keys()

    def _stored(self, node: Node) -> Iterator[Node]:
        """The nodes whose tensors `node` reads, through any views."""
        for operand in node.all_input_nodes:
            if operand not in self._free:
                if not is_size(operand):
                    yield operand
            elif not is_size(operand):
                yield from self._stored(operand)

    def _leave_to_pytorch(self, node: Node) -> None:
        has_effect = node.op == "output" or _writes(node)
        if has_effect or any(operand in self._members for operand in self._stored(node)):
            self._end_segment()
        self._outer[node] = self._graph.node_copy(node, self._in_pytorch)
        self._note_symbols(node)
        for item in filter(is_item, node.users):
            self._leave_to_pytorch(item)

    def _in_pytorch(self, node: Node) -> Any:
        if node in self._bundled and node not in self._outer:
            bundle, piece = self._pieces[node]
            self._outer[node] = self._graph.call_function(
                _bundle.view, (self._outer[bundle], *piece)
            )
        if node not in self._outer:
            self._outer[node] = (
                self._size_in_pytorch(example(node))
                if is_size(node)
                else self._graph.node_copy(node, self._in_pytorch)
            )
        elif node in self._relaid:
            # PyTorch's views were traced for other strides.
            self._relaid.remove(node)
            strides = [*map(self._size_in_pytorch, example(node).stride())]
            arguments = (self._outer[node], strides)
            self._outer[node] = self._graph.call_function(_tensors.with_strides, arguments)
        return self._outer[node]

    def _size_in_pytorch(self, size: Any) -> Any:
        expression = _sizes.expression_of(size)
        if expression is None:
            return size
        symbols = _sizes.by_name(expression.free_symbols)
        values = tuple(self._sources[symbol]() for symbol in symbols)
        return self._graph.call_function(_sizes.formula(expression, symbols), values)

    def _note_symbols(self, node: Node) -> None:
        """Each symbol is read from the first size or shape that is just that symbol."""
        outer, value = self._outer[node], example(node)

        def note(size: Any, read: Callable[[], Node]) -> None:
            expression = _sizes.expression_of(size)
            if expression is not None and expression.is_Symbol and expression.is_integer:
                self._sources.setdefault(expression, read)

        def reader(axis: int) -> Callable[[], Node]:
            return lambda: self._graph.call_method("size", (outer, axis))

        note(value, lambda: outer)
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            note(size, reader(axis))

    def _later_readers(self, node: Node) -> list[Node]:
        """Nodes after the segment are in neither set yet, unless they are views of it."""
        return [
            user
            for user in node.users
            if user not in self._members
            and not (user in self._free and (is_size(user) or not self._later_readers(user)))
        ]

    def _as_wanted(self, node: Node) -> Node:
        """The one view of all of `node` that is read later, which PyTorch need not make then."""
        while len(readers := self._later_readers(node)) == 1 and readers[0] in self._free:
            whole, view = example(node), example(readers[0])
            if not (isinstance(view, torch.Tensor) and _tensors.is_rearranged(whole, view)):
                break
            node = readers[0]
        return node

    def _end_segment(self) -> None:
        members = list(self._members)
        outputs = [self._as_wanted(node) for node in members if self._later_readers(node)]
        read = (operand for node in members for operand in self._stored(node))
        inputs = list(dict.fromkeys(node for node in read if node not in self._members))
        self._members.clear()
        device, self._device = self._device or torch.device("cpu"), None
        if not outputs:
            return
        symbols = _sizes.by_name(self._symbols_of(members + outputs))
        self._free.difference_update(outputs)
        fixed = [i for i, x in enumerate(inputs) if x in self._fixed or x.op == "get_attr"]
        stored = [x for x in outputs if x in self._pieces and example(x).device == device]
        returned = [x for x in outputs if x not in stored]
        self._bundled.update(stored)
        pieces = {x: self._pieces[x] for x in inputs + stored if x in self._bundled}
        places = {x: piece for x, (_, piece) in pieces.items()}
        boundary = Boundary(members, symbols, inputs, stored, returned, places, device)
        segment = Segment(boundary, fixed, self._settings)

        def run_segment(sizes: tuple[int, ...], tensors: tuple[Any, ...]) -> list[Any]:
            return segment.run(sizes, tensors)

        sizes = tuple(self._sources[symbol]() for symbol in symbols)
        tensors = tuple(self._outer[pieces[x][0] if x in pieces else x] for x in inputs + stored)
        call = self._graph.call_function(run_segment, (sizes, tensors))
        for i, node in enumerate(returned):
            self._outer[node] = self._graph.call_function(operator.getitem, (call, i))
            if not _tensors.is_dense(example(node)):
                self._relaid.add(node)

    def _symbols_of(self, members: list[Node]) -> set[Symbol]:
        seen, waiting = set(members), list(members)
        while waiting:
            for operand in waiting.pop().all_input_nodes:
                if operand not in seen and operand in self._free and not is_size(operand):
                    waiting.append(operand)
                seen.add(operand)
        return _sizes.symbols_in([example(node) for node in seen])
