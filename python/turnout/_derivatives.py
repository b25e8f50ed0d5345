"""Functions that say how they are differentiated, for trees of tensors."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from turnout import _core, _objects, _trees
from turnout._arrays import zeros_like
from turnout._conversion import Operand, asarray
from turnout._core import Tensor
from turnout._transforms import flatten_objects, kept
from turnout._trees import Structure, tensors, tensors_like, unflatten

__all__ = ["checkpoint", "custom_jvp", "custom_op", "custom_vjp", "stop_gradient"]

Function = Callable[..., Any]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _arrays_of(tree: Any) -> tuple[list[Tensor], Structure]:
    """A Python number has no derivative, and stays as it is."""
    leaves, structure = _trees.flatten(tree, _objects.is_array)
    return [asarray(leaf) for leaf in leaves], structure


def stop_gradient(x: Result) -> Result:
    """`x` may be a tree."""
    leaves, structure = _trees.flatten(x, lambda value: isinstance(value, Tensor))
    stopped: Result = unflatten(structure, map(_core._stop_gradient, leaves))
    return stopped


def checkpoint(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """It may take anything, and read other tensors too."""

    @functools.wraps(function)
    def recomputed(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        result: Structure = None

        def flat(_: list[Tensor]) -> list[Tensor]:
            nonlocal result
            outputs, result = flatten_objects(function(*args, **kwargs))
            return outputs

        with kept((args, kwargs)):
            outputs = _core._checkpoint(flat)
        return unflatten(result, outputs)

    return recomputed


def custom_op(name: str, *operands: Operand, like: Operand | None = None) -> Tensor:
    return _core._custom_op(name, operands, like)


def _pair(given: Any, complaint: str) -> Any:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(complaint)
    return given


class _Call:
    """One call of a function with a rule, between trees and flat lists."""

    def __init__(self, function: Function, args: Sequence[Any], nondiff: Sequence[int]) -> None:
        if not all(0 <= position < len(args) for position in nondiff):
            raise ValueError(f"nondiff_argnums={nondiff} does not fit {len(args)} arguments")
        self.function = function
        self.fixed = {position: stop_gradient(args[position]) for position in sorted(nondiff)}
        varied = tuple(each for i, each in enumerate(args) if i not in self.fixed)
        self.inputs, self.arguments = _arrays_of(varied)
        self.result: Structure = None

    def all_arguments(self, leaves: list[Tensor]) -> list[Any]:
        given = list(unflatten(self.arguments, leaves))
        for position, value in self.fixed.items():
            given.insert(position, value)
        return given

    def outputs_of(self, result: Any) -> list[Tensor]:
        outputs, self.result = tensors(result)
        return outputs

    def plain(self, leaves: list[Tensor]) -> list[Tensor]:
        return self.outputs_of(self.function(*self.all_arguments(leaves)))


class _WithRule:
    def __init__(self, function: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._nondiff = tuple(nondiff_argnums)
        self._rules: tuple[Function, ...] = ()

    def _record(self, call: _Call) -> list[Tensor]:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._rules:
            mode = type(self).__name__.removeprefix("custom_")
            raise TypeError(f"custom_{mode}: the function has no rule yet; call its def{mode}")
        if isinstance(self._function, type(_pair)) or kwargs:
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(
                    f"a rule takes its arguments by position, but {set(bound.kwargs)} has none"
                )
            args = bound.args
        call = _Call(self._function, args, self._nondiff)
        with kept(args):
            outputs = self._record(call)
        return unflatten(call.result, outputs)


class custom_jvp(_WithRule):
    """A decorator. `defjvp` gives the rule, as in JAX."""

    def defjvp(self, rule: Function) -> Function:
        """`rule(primals, tangents)` takes two tuples, and returns the result and its tangent.

        Any arguments at `nondiff_argnums` come first, and are not in the tuples.
        """
        self._rules = (rule,)
        return rule

    def _record(self, call: _Call) -> list[Tensor]:
        def rule(leaves: list[Tensor], changes: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            primals = unflatten(call.arguments, leaves)
            tangents = unflatten(_trees.with_zero_numbers(call.arguments), changes)
            result, tangent = _pair(
                self._rules[0](*call.fixed.values(), primals, tangents),
                "custom_jvp: the rule must return a pair of the result and its tangent",
            )
            outputs = call.outputs_of(result)
            return outputs, _or_zeros(call.result, tangent, outputs, "the tangent of the result")

        return _core._custom_jvp(call.plain, rule, call.inputs)


class custom_vjp(_WithRule):
    """A decorator. `defvjp` gives the two rules, as in JAX."""

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward` takes the arguments, and returns the result and a tree of residuals.

        `backward(residuals, cotangent)` returns a tuple with a cotangent, or None, for each
        argument. Those at `nondiff_argnums` have none, and come before the residuals.
        """
        self._rules = (forward, backward)

    def _record(self, call: _Call) -> list[Tensor]:
        of_residuals: Structure = None

        def forward(leaves: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            nonlocal of_residuals
            result, residuals = _pair(
                self._rules[0](*call.all_arguments(leaves)),
                "custom_vjp: the forward rule must return a pair of the result and the residuals",
            )
            saved, of_residuals = _arrays_of(residuals)
            return call.outputs_of(result), saved

        def backward(saved: list[Tensor], changes: list[Tensor]) -> list[Tensor]:
            residuals, cotangent = unflatten(of_residuals, saved), unflatten(call.result, changes)
            given = self._rules[1](*call.fixed.values(), residuals, cotangent)
            what = "custom_vjp: the result of the backward rule"
            return _or_zeros(call.arguments, given, call.inputs, what)

        return _core._custom_vjp(call.plain, forward, backward, call.inputs)


def _or_zeros(structure: Structure, given: Any, like: list[Tensor], what: str) -> list[Tensor]:
    """None stands for zeros, also in the place of a container."""
    parts = _trees.parts_like(structure, given, what, spreads_none=True)
    return [
        zeros_like(x) if part is None else tensors_like(None, part, what)[0]
        for part, x in zip(parts, like, strict=True)
    ]
