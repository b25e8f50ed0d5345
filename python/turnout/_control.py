"""Branches and loops that are part of the graph, for trees of tensors."""

from collections.abc import Callable
from typing import Any

from turnout import _core, _trees
from turnout._conversion import asarray
from turnout._core import Tensor
from turnout._trees import Structure, tensors, tensors_like, unflatten

__all__ = ["cond", "scan", "while_loop"]


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    inputs, structure = tensors(operands)
    result: Structure = None

    def first(leaves: list[Tensor]) -> list[Tensor]:
        nonlocal result
        outputs, result = tensors(if_true(*unflatten(structure, leaves)))
        return outputs

    def second(leaves: list[Tensor]) -> list[Tensor]:
        given = if_false(*unflatten(structure, leaves))
        return tensors_like(result, given, "the result of the second branch")

    outputs = _core._cond(asarray(predicate), first, second, inputs)
    return unflatten(result, outputs)


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    state: Any,
    *,
    max_steps: int | None = None,
) -> Any:
    inputs, structure = tensors(state)
    last = _core._while_loop(
        lambda leaves: [asarray(condition(unflatten(structure, leaves)))],
        lambda leaves: tensors_like(
            structure, body(unflatten(structure, leaves)), "the next state"
        ),
        inputs,
        max_steps,
    )
    return unflatten(structure, last)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    sequences: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A step is `carry, output = step(carry, row)`. Without `sequences` there are `length`."""
    state, of_carry = tensors(carry)
    rows, of_rows = tensors(sequences)
    of_outputs: Structure = _trees.Constant(type(None), None)

    def flat(leaves: list[Tensor]) -> list[Tensor]:
        nonlocal of_outputs
        remaining = iter(leaves)
        given = step(unflatten(of_carry, remaining), unflatten(of_rows, remaining))
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise TypeError("scan: the step must return a pair of the carry and an output")
        outputs, of_outputs = tensors(given[1])
        return tensors_like(of_carry, given[0], "the next carry") + outputs

    results = iter(_core._scan(flat, state, rows, length, reverse))
    return unflatten(of_carry, results), unflatten(of_outputs, results)
