"""The nodes of an FX graph as Turnout's tensors."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch.fx import Node

import turnout as tn
from turnout import Tensor
from turnout.torch import _sizes, _tensors
from turnout.torch._sizes import SYMBOLIC, Symbol
from turnout.torch._tensors import DEVICE_TYPES, TURNOUT_TYPES
from turnout.torch.lowerings import LOWERINGS, Result, Unsupported
from turnout.torch.lowerings.movement import as_strided
from turnout.torch.lowerings.random import Draw
from turnout.torch.lowerings.table import aten, cast, expect, prims

# These keywords describe the result, and a node's example says the same.
_DESCRIPTIVE = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
_DESCRIPTIVE |= {"requires_grad"}
# These address the storage of their first operand, whatever view of it that is.
_ON_STORAGE = {aten.as_strided.default, aten.as_strided_scatter.default, prims.as_strided.default}
# These have no effect but to raise an error.
_CHECKS = {"_linalg_check_errors", "sym_constrain_range", "sym_constrain_range_for_size"}


def example(node: Node) -> Any:
    """A fake tensor, a size, or a list of them."""
    return node.meta.get("val")


def is_size(node: Node) -> bool:
    return isinstance(example(node), SYMBOLIC) or (
        node.op == "call_function" and type(example(node)) in (int, float, bool)
    )


def is_item(node: Node) -> bool:
    """Whether it picks one of several results."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_operator and (node.target.is_view or node.target is aten._unsafe_view.default)


def base_of(node: Node) -> Node:
    return base_of(node.args[0]) if is_view(node) else node


def is_random(node: Node) -> bool:
    is_attention = node.target is aten.scaled_dot_product_attention.default
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags and not is_attention


def operator_of(node: Node) -> Any:
    """Looks through the wrapper that orders the operators with side effects."""
    return node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target


def is_check(node: Node) -> bool:
    name = getattr(operator_of(node), "_opname", "")
    return name in _CHECKS or name.startswith("_assert_")


def conformed(given: Any, out: Result) -> Tensor:
    x = cast(given, out.dtype)
    if x.ndim == len(out.shape) and all(map(_is_same, x.shape, out.shape)):
        return x
    ours, theirs = ([n for n in shape if not _is_same(n, 1)] for shape in (x.shape, out.shape))
    if all(type(size) is int for size in (*ours, *theirs)):
        expect(ours == theirs, f"its result would have the shape {x.shape}, not {out.shape}")
    return tn.reshape(x, out.shape)


def _is_same(a: Any, b: Any) -> bool:
    """A comparison that the bounds of open sizes do not settle is no bool."""
    return (a == b) is True


class Translator:
    """Gives the value of a node, and first those of the nodes that it reads.

    `size` gives the value of a symbolic size, and `seed` the seed of the random operators.
    """

    def __init__(
        self, values: dict[Node, Any], size: Callable[[Any], Any], seed: Callable[[], Tensor]
    ) -> None:
        self._values, self._size, self._seed = values, size, seed
        self._draws = itertools.count()

    @classmethod
    def with_symbols(
        cls, values: dict[Node, Any], symbols: Mapping[Symbol, Any], seed: Callable[[], Tensor]
    ) -> Self:
        def size(given: Any) -> Any:
            expression = _sizes.expression_of(given)
            return given if expression is None else _sizes.evaluate(expression, symbols)

        return cls(values, size, seed)

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._size(example(node)) if is_size(node) else self.apply(node)
        return self._values[node]

    def described(self, fake: Any) -> Result:
        expect(isinstance(fake, torch.Tensor), f"it works on a {type(fake).__name__}")
        expect(fake.dtype in TURNOUT_TYPES, f"it works on {fake.dtype}")
        expect(fake.layout == torch.strided, f"it works on {fake.layout}")
        expect(fake.device.type in DEVICE_TYPES, f"it works on the device {fake.device}")
        return Result(tuple(map(self._size, fake.shape)), TURNOUT_TYPES[fake.dtype])

    def apply(self, node: Node) -> Any:
        if is_item(node):
            return self.value(node.args[0])[node.args[1]]
        expect(node.target in LOWERINGS, "it has no lowering")
        if isinstance(example(node), torch.Tensor):
            one = self.described(example(node))
            return _nothing(one) if _is_empty(one) else conformed(self._lower(node, one), one)
        read = {user.args[1] for user in node.users if is_item(user) and user.users}
        outs = [self.described(x) if i in read else None for i, x in enumerate(example(node))]
        if all(out is None or _is_empty(out) for out in outs):
            return [out and _nothing(out) for out in outs]
        results = []
        for i, (out, x) in enumerate(zip(outs, self._lower(node, outs), strict=True)):
            expect(not out or x is not None or _is_empty(out), f"its result {i} is read")
            results.append(out and (_nothing(out) if _is_empty(out) else conformed(x, out)))
        return results

    def _lower(self, node: Node, out: Any) -> Any:
        positional, named = torch.fx.map_arg(_arguments(node), self.value)
        if is_random(node):
            named = {**named, "draw": Draw(self._seed(), next(self._draws))}
        if node.target in _ON_STORAGE:
            return self._lower_on_storage(node, out, *positional[1:])
        return LOWERINGS[node.target](out, *positional, **named)

    def _lower_on_storage(self, node: Node, out: Result, *arguments: Any) -> Tensor:
        view, base = example(node.args[0]), base_of(node.args[0])
        is_known = base.op == "call_function" and _tensors.is_dense(example(base))
        expect(
            is_known and _sizes.hint(example(base).storage_offset()) == 0,
            "it addresses the storage of an input",
        )
        expect(view.dtype == example(base).dtype, "it addresses storage of another type")
        stored = tn.permute_dims(self.value(base), _tensors.order_of(example(base)))
        start = self._size(view.storage_offset())
        *others, first = arguments
        storage = tn.reshape(stored, (stored.size,))
        result: Tensor = LOWERINGS[node.target](
            out, storage, *others, start if first is None else first
        )
        if is_view(node):
            return result
        return as_strided(out, result, out.shape, [*map(self._size, view.stride())], start)


def _is_empty(out: Result) -> bool:
    return any(_is_same(size, 0) for size in out.shape)


def _nothing(out: Result) -> Tensor:
    return tn.zeros(out.shape, dtype=out.dtype)


def _arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """In the form that lowerings take them."""
    positional, named = list(node.args), {}
    for parameter in node.target._schema.arguments[len(positional) :]:
        given = node.kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            positional.append(given)
        elif parameter.name not in _DESCRIPTIVE and not _is_default(given, parameter):
            named[parameter.name] = given
    return positional, named


def _is_default(given: Any, parameter: Any) -> bool:
    return parameter.has_default_value() and bool(given == parameter.default_value)


class _StandIns(dict[Node, Any]):
    """Has zeros for every tensor. They are lazy, so nothing is allocated or computed."""

    def __init__(self) -> None:
        super().__init__()
        self.translator = Translator(self, _sizes.hint, lambda: tn.zeros(2, dtype=tn.int64))

    def __contains__(self, node: object) -> bool:
        return not is_size(node)

    def __missing__(self, node: Node) -> Tensor:
        return _nothing(self.translator.described(example(node)))


def why_unsupported(node: Node) -> str | None:
    """Tries the lowering of a node at the sizes of its trace."""
    try:
        _StandIns().translator.apply(node)
    except (Unsupported, tn.Error, TypeError, ValueError, OverflowError) as error:
        return str(error).partition("\n")[0]
    return None
