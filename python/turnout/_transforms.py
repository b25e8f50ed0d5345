"""The transforms, for functions of trees of tensors."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from turnout import _core, _errors, _objects, _trees
from turnout._conversion import asarray
from turnout._core import Tensor
from turnout._trees import Structure, tensors, tensors_like, unflatten

__all__ = [
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]

Function = Callable[..., Any]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_TRACES_KEPT = 256


class _Flat:
    """A function of one tree as a function of flat lists. It notes the structure of its result."""

    def __init__(self, function: Callable[[Any], Any], arguments: Structure) -> None:
        self.function = function
        self.arguments = arguments
        self.result: Structure = None

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        outputs, self.result = tensors(self.function(unflatten(self.arguments, leaves)))
        return outputs


class _Traces(NamedTuple):
    """Those for one structure of arguments, as `_core._replay` takes them."""

    jitted: _core._Jit
    record: Callable[[list[Tensor]], tuple[list[Tensor], int]]
    # By the tag of a trace: the structure of its result, and what builds that.
    results: list[tuple[Structure, Callable[[list[Tensor]], Any]]]
    order: list[int] | None
    donated: list[int]


def _is_traced(value: Any) -> bool:
    return isinstance(value, Tensor | float) or _objects.is_array(value)


def _is_object(value: Any) -> bool:
    return not _is_traced(value) and not _objects.is_constant(value)


def _objects_of(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    """A dataclass counts as any other object, so the floats of a configuration stay numbers."""
    return _trees.flatten(tree, is_leaf, opens_dataclasses=False)


def flatten_objects(tree: Any) -> tuple[list[Tensor], Structure]:
    """The inputs of a jitted function or its results, with those that objects hold."""
    leaves, structure = _objects_of(
        tree, lambda value: type(value) is Tensor or not _objects.is_constant(value)
    )
    if all(type(leaf) is Tensor for leaf in leaves):
        return leaves, structure
    if any(isinstance(leaf, _core.Size) for leaf in leaves):
        plain = [int(leaf) if isinstance(leaf, _core.Size) else leaf for leaf in leaves]
        return flatten_objects(unflatten(structure, plain))
    if not all(map(_is_traced, leaves)):
        opened = [leaf if _is_traced(leaf) else _objects.Parts.of(leaf) for leaf in leaves]
        leaves, structure = _objects_of(unflatten(structure, opened), _is_traced)
    return [
        _core._operand(leaf) if isinstance(leaf, float | np.generic) else asarray(leaf)
        for leaf in leaves
    ], structure


@contextlib.contextmanager
def kept(arguments: Any) -> Iterator[None]:
    """A function that assigns to an argument does not change the caller's tensor."""
    held = _objects_of(arguments, lambda value: type(value) is Tensor)[0]
    before = [+x for x in held]
    try:
        yield
    finally:
        for x, value in zip(held, before, strict=True):
            _core._rebind(x, value)


def _leaves_of(structure: Structure, position: int) -> range:
    """Where the tensors of one positional argument lie among those of (args, kwargs)."""
    positional = _trees.children(_trees.children(structure)[0])
    if not 0 <= position < len(positional):
        raise ValueError(f"jit: there is no argument {position} among {len(positional)}")
    first = sum(map(_trees.count, positional[:position]))
    return range(first, first + _trees.count(positional[position]))


def jit(
    function: Callable[Parameters, Result],
    *,
    donate_argnums: int | Sequence[int] = (),
    symbolic: Mapping[int, Sequence[int]] | None = None,
    **options: Any,
) -> Callable[Parameters, Result]:
    """Tensors, arrays and floats are inputs, and so are the arrays that an object holds.
    All else, such as an int, is a constant: each new value calls `function` again.

    The results may take over the memory of the arguments at `donate_argnums`, which cannot be
    used again. `symbolic` names, for an argument's position, the axes whose sizes will vary.
    `function` then gets those as open sizes, and one call of it serves them all.
    It is traced as if in a block of `options` with the other keywords, such as `compute="bf16"`.
    """
    donated = [donate_argnums] if isinstance(donate_argnums, int) else donate_argnums

    changes = _core._option_changes("jit", **options)
    with_options = _errors.public(_core._Jit, "jit's options")

    @functools.lru_cache(maxsize=_TRACES_KEPT)
    def traces_for(structure: Structure) -> _Traces:
        donate = [leaf for position in donated for leaf in _leaves_of(structure, position)]
        axes = {
            leaf: list(own)
            for position, own in (symbolic or {}).items()
            for leaf in _leaves_of(structure, position)
        }
        results: list[tuple[Structure, Callable[[list[Tensor]], Any]]] = []

        def record(placeholders: list[Tensor]) -> tuple[list[Tensor], int]:
            positional, named = unflatten(structure, placeholders)
            with _objects.unchanged(_objects_of((positional, named), _is_object)[0]):
                outputs, result = flatten_objects(function(*positional, **named))
            if all(result != known for known, _ in results):
                results.append((result, _trees.builder(result)))
            return outputs, [known for known, _ in results].index(result)

        order = _trees.sorting_order(structure)
        return _Traces(with_options(donate, axes, changes), record, results, order, donate)

    shortcuts: dict[bytes, _Traces] = {}

    @functools.wraps(function)
    def jitted(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if (result := _core._replay(shortcuts, args, kwargs)) is not shortcuts:
            return result
        inputs, structure = flatten_objects((args, kwargs))
        traces = traces_for(structure)
        _core._detach([inputs[i] for i in traces.donated])
        if (key := _core._plain_key(args, kwargs)) is not None:
            if len(shortcuts) >= _TRACES_KEPT:
                shortcuts.clear()
            shortcuts[key] = traces
        outputs, tag = traces.jitted.call(traces.record, inputs)
        return traces.results[tag][1](outputs)

    return jitted


def _replacing(args: Sequence[Any], positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    replaced = list(args)
    for position, value in zip(positions, values, strict=True):
        replaced[position] = value
    return replaced


def _positions(argnums: int | Sequence[int], args: Sequence[Any]) -> list[int]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    distinct = {each % len(args) for each in positions if -len(args) <= each < len(args)}
    if len(distinct) != len(positions):
        raise ValueError(f"argnums={argnums} does not fit {len(args)} positional arguments")
    return positions


def _with_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("with has_aux, the function must return a pair")
    return result[0], result[1]


def _scalar(value: Any) -> Tensor:
    if value is None or isinstance(value, list | tuple | dict):
        raise TypeError(f"the function must return one tensor, not a {type(value).__name__}")
    return asarray(value)


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """The gradient has the structure of the argument; several `argnums` give a tuple of them.

    With `has_aux`, `function` returns a pair, of which only the first is differentiated.
    """

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        positions = _positions(argnums, args)

        def of_chosen(chosen: Sequence[Any]) -> Any:
            result = function(*_replacing(args, positions, chosen), **kwargs)
            if not has_aux:
                return _scalar(result)
            value, aux = _with_aux(result)
            return _scalar(value), aux

        inputs, structure = tensors(tuple(args[position] for position in positions))
        flat = _Flat(of_chosen, structure)
        with kept((_replacing(args, positions, [None] * len(positions)), kwargs)):
            result = _core._value_and_grad(flat, inputs)
        gradients = unflatten(structure, result.derivatives)
        value = unflatten(flat.result, result.outputs)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """The options are those of `value_and_grad`. With `has_aux` it gives (gradient, aux)."""
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _apply(function: Function, primals: Any) -> Any:
    return function(*primals) if type(primals) is tuple else function(primals)


def _for_floats(result: Structure, outputs: list[Tensor], values: list[Tensor]) -> Any:
    """Puts `values` in the places of the float outputs, and None in the others."""
    remaining = iter(values)
    return unflatten(
        result, [next(remaining) if _core._is_inexact(x.dtype) else None for x in outputs]
    )


def jvp(function: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`primals` is one argument, or a tuple of several."""
    inputs, structure = tensors(primals)
    flat = _Flat(functools.partial(_apply, function), structure)
    result = _core._jvp(flat, inputs, tensors_like(structure, tangents, "tangents"))
    outputs = result.outputs
    return unflatten(flat.result, outputs), _for_floats(flat.result, outputs, result.derivatives)


def vjp(function: Function, primals: Any, cotangents: Any) -> tuple[Any, Any]:
    """`primals` is one argument, or a tuple of several."""
    inputs, structure = tensors(primals)
    flat = _Flat(functools.partial(_apply, function), structure)
    result = _core._vjp(flat, inputs, tensors(cotangents)[0])
    outputs = result.outputs
    # Only now is the structure known that the cotangents had to have.
    floats = [x for x in outputs if _core._is_inexact(x.dtype)]
    tensors_like(tensors(_for_floats(flat.result, outputs, floats))[1], cotangents, "cotangents")
    return unflatten(flat.result, outputs), unflatten(structure, result.derivatives)


def hvp(function: Function, primals: Any, vectors: Any) -> Any:
    """`primals` is one argument, or a tuple of several."""
    inputs, structure = tensors(primals)
    flat = _Flat(lambda arguments: _scalar(_apply(function, arguments)), structure)
    products = _core._hvp(flat, inputs, tensors_like(structure, vectors, "vectors"))
    return unflatten(structure, products)


def _jacobian(
    transform: Function, function: Function, argnums: int | Sequence[int], has_aux: bool
) -> Function:
    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(argnums, args)
        inputs, structure = tensors(tuple(args[position] for position in positions))

        def of_chosen(chosen: Sequence[Any]) -> Any:
            result = function(*_replacing(args, positions, chosen), **kwargs)
            value, aux = _with_aux(result) if has_aux else (result, None)
            if not all(_core._is_inexact(y.dtype) for y in tensors(value)[0]):
                raise TypeError("a Jacobian needs results that are floats; see has_aux for others")
            others, of_aux = tensors(aux)
            return value, unflatten(of_aux, map(_core._stop_gradient, others))

        flat = _Flat(of_chosen, structure)
        with kept((_replacing(args, positions, [None] * len(positions)), kwargs)):
            result = transform(flat, inputs)
        of_value = _trees.children(flat.result)[0]
        of_row = _trees.children(structure)[0] if isinstance(argnums, int) else structure
        blocks = iter(result.derivatives)
        rows = [unflatten(of_row, blocks) for _ in range(_trees.count(of_value))]
        jacobian = unflatten(of_value, rows)
        return (jacobian, unflatten(flat.result, result.outputs)[1]) if has_aux else jacobian

    return differentiated


def jacfwd(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """The result is a tree like that of the outputs, whose leaves are trees like the argument."""
    return _jacobian(_core._jacfwd, function, argnums, has_aux)


def jacrev(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    return _jacobian(_core._jacrev, function, argnums, has_aux)


def jacobian(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """The result is a tree like that of the outputs, whose leaves are trees like the argument."""
    return jacrev(function, argnums, has_aux=has_aux)


@overload
def hessian(function: Function, x: Tensor) -> Tensor: ...
@overload
def hessian(
    function: Function, x: Any = None, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Any: ...
def hessian(
    function: Function, x: Any = None, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Any:
    """Gives them at `x`, or else as a function. A tree has a tree like itself at each leaf."""
    at = jacfwd(grad(function, argnums, has_aux=has_aux), argnums, has_aux=has_aux)
    return at if x is None else at(x)


def _axes_for(structure: Structure, axes: Any, name: str) -> list[int | None]:
    """One for each leaf, from a tree of axes that may stop short of the leaves."""
    given, own = _trees.flatten(axes, lambda _: True)
    positions = unflatten(structure, range(_trees.count(structure)))
    found = {
        position: axis
        for axis, part in zip(given, _trees.parts_like(own, positions, name), strict=True)
        for position in _trees.flatten(part, _trees.is_something)[0]
    }
    return [found[position] for position in sorted(found)]


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`in_axes` has an axis, or None, for each positional argument, or one for all.

    `out_axes` says where the batch lies in the result, or with None that it does not depend on it.
    Either may go on into the containers, with an entry for each of their parts.
    """

    @functools.wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = in_axes if isinstance(in_axes, list | tuple) else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ValueError(f"in_axes={in_axes} does not fit {len(args)} positional arguments")
        positions = [position for position, axis in enumerate(axes) if axis is not None]
        leaves, structure = _trees.flatten(tuple(args[i] for i in positions), _trees.is_something)
        own = _axes_for(structure, tuple(axes[i] for i in positions), "the mapped arguments")
        places = [i for i, axis in enumerate(own) if axis is not None]
        result: Structure = None
        results: list[tuple[Tensor, int | None]] = []

        def flat(members: list[Tensor]) -> list[Tensor]:
            nonlocal result
            chosen = unflatten(structure, _replacing(leaves, places, members))
            outputs, result = tensors(function(*_replacing(args, positions, chosen), **kwargs))
            results.extend(zip(outputs, _axes_for(result, out_axes, "the result"), strict=True))
            if any(axis is None and _core._is_innermost(x) for x, axis in results):
                raise ValueError(
                    "vmap: a result whose entry of out_axes is None depends on the batch"
                )
            return [x for x, axis in results if axis is not None]

        with kept((_replacing(args, positions, [None] * len(positions)), kwargs, leaves)):
            batched = iter(
                _core._vmap(flat, [_moved(asarray(leaves[i]), own[i], 0) for i in places])
            )
        return unflatten(
            result, [x if axis is None else _moved(next(batched), 0, axis) for x, axis in results]
        )

    return mapped


def _moved(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x if source == destination else _core.moveaxis(x, source, destination)
