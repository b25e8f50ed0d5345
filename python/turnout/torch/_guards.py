"""Has each run of a plan check what the exporter assumed about sizes.

With `Dim.AUTO`, a branch on a size leaves no trace in the graph, but only a guard in Python's
syntax, such as `L['x'].size()[0] % 2 == 0`. It may come from a file, so it is never run as code.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from turnout import Tensor, _core
from turnout.torch._fallbacks import refusal
from turnout.torch._sizes import larger
from turnout.torch.lowerings import Unsupported

_SIZE = re.compile(r"L((?:\[[^\]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _negated(truth: Any) -> Any:
    return not truth if isinstance(truth, bool) else ~truth


def _either(a: Any, b: Any) -> Any:
    if isinstance(a, bool) or isinstance(b, bool):
        return True if a is True or b is True else b if a is False else a
    return _core._either(a, b)


def _both(a: Any, b: Any) -> Any:
    return _negated(_either(_negated(a), _negated(b)))


def require(truth: Any, text: str) -> None:
    if isinstance(truth, _core.Condition):
        _core._require(truth, f"the program was exported only for sizes with {text}")
    elif truth is not True:
        raise Unsupported(f"no run could have {text}")


def check(guard: str, inputs: Mapping[str, Tensor]) -> None:
    if ".size()" not in guard or ".stride()" in guard:
        return  # a plan's inputs are dense tensors

    def value(node: ast.expr) -> Any:
        if size := _SIZE.fullmatch(ast.unparse(node)):
            # The exporter names an input after the path to it.
            path = "_".join(re.findall(r"\w+", size[1])).lower()
            for name in {path, path.removeprefix("kwargs_")} & inputs.keys():
                return inputs[name].shape[int(size[2])]
        match node:
            case ast.Constant(value=int() as number):
                return number
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](value(left), value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(value(operand))
            case ast.Compare(first, kinds, rest) if set(map(type, kinds)) <= _OPERATORS.keys():
                terms = [*map(value, (first, *rest))]
                pairs = zip(kinds, terms, terms[1:], strict=False)
                return functools.reduce(_both, (_OPERATORS[type(k)](a, b) for k, a, b in pairs))
            case ast.BoolOp(kind, terms):
                return functools.reduce(
                    _both if type(kind) is ast.And else _either, map(value, terms)
                )
            case ast.Call(ast.Name("max"), terms):
                return functools.reduce(larger, map(value, terms))
            case ast.Call(ast.Name("min"), terms):
                return -functools.reduce(larger, (-value(term) for term in terms))
        raise refusal({f"the guard {guard}": "a plan cannot check it"}, "so export with `Dim`s")

    require(value(ast.parse(guard, mode="eval").body), guard)
